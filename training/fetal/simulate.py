"""Stacks with known damage, cut from an atlas volume or from a real stack."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation
from torch.nn import functional

from bidsqc.core.grids import bounding_box
from bidsqc.core.volume import Volume
from bidsqc.fetal.slices import ramp
from bidsqc.fetal.stack import Stack

BRAIN_RADIUS_MM = 30.0  # turns a rotation into the distance that the tissue moves
MOST_SLICES_HIT = 0.6
MARGIN_MM = np.array([10.0, 10.0, 5.0])


@dataclass(frozen=True)
class Damage:
    """How much of each fault a stack gets, from 0 (none) to 1 (ruinous)."""

    motion: float = 0.0
    dropout: float = 0.0
    blur: float = 0.0
    bias: float = 0.0
    noise: float = 0.0
    cut: float = 0.0


FAULTS = tuple(field.name for field in fields(Damage))


@dataclass(frozen=True)
class Protocol:
    """How slices are laid through an isotropic volume."""

    rotation: np.ndarray  # from the stack's axes to the volume's
    pixel_mm: float
    step_mm: float
    thickness_mm: float


@dataclass(frozen=True, eq=False)
class Simulated:
    stack: Stack
    slice_damage: np.ndarray  # (slice, 3): how displaced, blurred and dark each is, from 0 to 1
    severity: float  # 0 to 1, from the faults as they fell


def simulate_stack(
    source: Stack, damage: Damage, rng: np.random.Generator, protocol: Protocol | None = None
) -> Simulated:
    """Acquire `source` again. Without a protocol it keeps its own slices, as a real stack must."""
    points = _brain_points(source)
    spacing, shape, poses = _layout(source, points, protocol)

    def acquire(data: np.ndarray, poses: np.ndarray, thickness_mm: float = 0.0) -> np.ndarray:
        volume = torch.from_numpy(np.ascontiguousarray(data, np.float32))[None]
        return cut_slices(volume, source.image.spacing, poses, shape, spacing[:2], thickness_mm)[:, 0].numpy()

    still = acquire(source.brain, poses) > 0
    order = _acquisition_order(np.flatnonzero(still.any(axis=(1, 2))), rng)
    moves, distance = _draw_moves(len(poses), order, damage.motion, rng)
    # The head turns about its own centre, and moves along the stack's axes.
    frame = from_matvec(poses[0, :3, :3], points.mean(axis=0))
    moved = frame @ moves @ np.linalg.inv(frame) @ poses
    slices = acquire(source.image.data, moved, protocol.thickness_mm if protocol else 0.0)
    # A mask drawn on the stack follows the head. One carried over from another stack stays put.
    brain = acquire(source.brain, moved) > 0 if rng.random() < 0.7 else still

    level = np.median(slices[still])
    sigma = _draw_blur(len(poses), order, damage.blur, rng)
    gain = _draw_dropout(still, order, damage.dropout, rng)
    slices = _blurred(slices, sigma, spacing, rng) * gain * _bias_field(still, damage.bias, rng)
    noise = rng.standard_normal((2, *slices.shape), dtype=np.float32) * (0.35 * damage.noise * level)
    slices = np.hypot(slices + noise[0], noise[1]) * gain.any(axis=(1, 2), keepdims=True)

    area = still.sum(axis=(1, 2))
    loss = np.sqrt(((1 - gain) ** 2 * still).sum(axis=(1, 2)) / np.maximum(area, 1))
    intact = (1 - ramp(distance, 1.5, 5)) * (1 - ramp(loss, 0.1, 0.55)) * (1 - ramp(sigma, 0.8, 3))
    # A blur that all slices share lowers the stack's worth, but marks no slice.
    of_slices = np.c_[ramp(distance, 1.5, 5), ramp(sigma - sigma.min(), 0.8, 2.2), ramp(loss, 0.1, 0.55)]
    kept = _field_of_view(brain, damage.cut, rng)
    lost = 1 - brain[kept].sum() / brain.sum()
    severity = _severity(np.average(1 - intact, weights=np.sqrt(area)), lost, damage)
    image = Volume(np.moveaxis(slices[kept], 0, -1).astype(np.float32), np.diag([*spacing, 1.0]))
    return Simulated(Stack(image, np.moveaxis(brain[kept], 0, -1)), of_slices[kept[0]], severity)


def cut_slices(
    volume: torch.Tensor,
    spacing: np.ndarray,
    poses: np.ndarray,
    shape: tuple[int, ...],
    pixel_mm: np.ndarray,
    thickness_mm: float,
) -> torch.Tensor:
    """Slices (slice, channel, row, column) through a volume (channel, x, y, z).

    A pose maps millimetres from a slice's centre to millimetres from the volume's. Without a thickness
    the nearest voxel is taken, so that moving a real slice does not also blur it.
    """
    to_unit = poses[:, :3] / (np.array(volume.shape[1:]) * spacing / 2)[:, None]
    matrices = torch.tensor(to_unit[:, ::-1].copy(), dtype=torch.float32)
    rows, columns, depths = (
        (torch.arange(size) - (size - 1) / 2) * float(step)
        for size, step in zip((*shape, 3 if thickness_mm else 1), (*pixel_mm, thickness_mm / 3), strict=True)
    )
    points = torch.stack(torch.meshgrid(rows, columns, depths, indexing="ij"), dim=-1).reshape(-1, 3)
    grid = functional.pad(points, (0, 1), value=1) @ matrices.mT
    sampled = functional.grid_sample(
        volume[None],
        grid.reshape(1, len(poses), -1, len(depths), 3),
        mode="bilinear" if thickness_mm else "nearest",
        align_corners=False,
    )
    return sampled[0].mean(dim=-1).reshape(len(volume), len(poses), *shape).transpose(0, 1)


def _brain_points(source: Stack) -> np.ndarray:
    """A sample of the brain's voxels, in mm from the volume's centre."""
    voxels = np.argwhere(source.brain[::3, ::3]) * [3, 3, 1]
    return (voxels - (np.array(source.brain.shape) - 1) / 2) * source.image.spacing


def _layout(
    source: Stack, points: np.ndarray, protocol: Protocol | None
) -> tuple[np.ndarray, tuple[int, ...], np.ndarray]:
    """The stack's voxel size, the shape of a slice, and each slice's pose before any motion."""
    rotation, spacing, size, centre = np.eye(3), source.image.spacing, source.brain.shape, np.zeros(3)
    if protocol:
        rotation = protocol.rotation
        spacing = np.array([protocol.pixel_mm, protocol.pixel_mm, protocol.step_mm])
        points = points @ rotation
        centre = (points.max(axis=0) + points.min(axis=0)) / 2
        size = tuple(np.ceil((np.ptp(points, axis=0) + 2 * MARGIN_MM) / spacing).astype(int))
    offsets = np.outer(np.arange(size[2]) - (size[2] - 1) / 2, [0, 0, spacing[2]]) + centre
    poses = np.tile(np.eye(4), (size[2], 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotation, offsets @ rotation.T
    return spacing, size[:2], poses


def _acquisition_order(slices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    passes = rng.choice([1, 2, 3, 4], p=[0.2, 0.5, 0.2, 0.1])
    return np.concatenate([slices[first::passes] for first in range(passes)])


def _episodes(order: np.ndarray, amount: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Runs of slices, consecutive in time, that together hold a share that grows with `amount`."""
    count = int(np.ceil(amount * MOST_SLICES_HIT * len(order)))
    if not count:
        return []
    runs = count if rng.random() < 0.4 else min(count, int(rng.integers(1, 4)))
    calm_before = np.sort(rng.integers(0, len(order) - count + 1, runs))
    return [
        order[run + calm]
        for run, calm in zip(np.array_split(np.arange(count), runs), calm_before, strict=True)
    ]


def _draw_moves(
    count: int, order: np.ndarray, amount: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each slice's rigid move, and how far it takes the tissue from where most slices have it."""
    steps = rng.normal(0, rng.uniform(0, 0.45), (count, 6))  # no fetus is quite still
    free = np.ones(6) if rng.random() < 0.6 else np.array([1, 1, 0, 0, 0, 0])
    reach = (4 + 7 * amount) * np.exp(rng.normal(0, 0.45))
    held = rng.random() < 0.5
    for episode in _episodes(order, amount, rng):
        direction = rng.normal(size=(1 if held else len(episode), 6)) * free
        steps[episode] += direction / np.linalg.norm(direction, axis=1, keepdims=True) * reach
    moves = np.tile(np.eye(4), (count, 1, 1))
    moves[:, :3, :3] = Rotation.from_rotvec(steps[:, 3:] / BRAIN_RADIUS_MM).as_matrix()
    moves[:, :3, 3] = steps[:, :3]
    apart = np.linalg.norm(steps[:, None] - steps[order], axis=-1)
    return moves, apart[:, apart[order].sum(axis=0).argmin()]


def _draw_blur(count: int, order: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Each slice's Gaussian width in mm: a little on all, or much on those hit by a movement."""
    if amount and rng.random() < 0.3:
        return np.full(count, 0.7 + 1.5 * amount)
    sigma = np.zeros(count)
    for episode in _episodes(order, amount, rng):
        sigma[episode] = rng.uniform(1.3, 3.8, len(episode))
    return sigma


def _blurred(
    slices: np.ndarray, sigma: np.ndarray, spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    rows = np.fft.fftfreq(slices.shape[1], spacing[0])[:, None]
    columns = np.fft.rfftfreq(slices.shape[2], spacing[1])
    result = slices.copy()
    for index in np.flatnonzero(sigma):
        stretch = np.exp(rng.uniform(-0.5, 0.5))  # motion smears along one axis more than the other
        exponent = -2 * (np.pi * sigma[index]) ** 2 * ((rows * stretch) ** 2 + (columns / stretch) ** 2)
        result[index] = np.fft.irfft2(np.fft.rfft2(slices[index]) * np.exp(exponent), slices.shape[1:])
    return result


def _coordinates(brain: np.ndarray) -> list[np.ndarray]:
    """Open grids that run from -1 to 1 across the brain."""
    axes = [
        (np.arange(size, dtype=np.float32) - (side.start + side.stop - 1) / 2) / (side.stop - side.start) * 2
        for size, side in zip(brain.shape, bounding_box(brain), strict=True)
    ]
    return list(np.meshgrid(*axes, indexing="ij", sparse=True))


def _draw_dropout(
    brain: np.ndarray, order: np.ndarray, amount: float, rng: np.random.Generator
) -> np.ndarray:
    """The share of the signal that is left: none in a blank slice, less across a slice or a band of it."""
    _, rows, columns = _coordinates(brain)
    gain = np.ones(brain.shape, np.float32)
    blank, banded = rng.random() < 0.2, rng.random()
    for episode in _episodes(order, amount, rng):
        for index in episode:
            angle = rng.uniform(0, 2 * np.pi)
            across = rows[0] * np.cos(angle) + columns[0] * np.sin(angle) - rng.uniform(-0.6, 0.6)
            band = np.exp(-((across / rng.uniform(0.4, 1)) ** 2)) if rng.random() < banded else 1
            gain[index] = 0 if blank else 1 - rng.uniform(0.45, 1) * band
    return gain


def _bias_field(brain: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    along = sum(weight * axis for weight, axis in zip(direction, _coordinates(brain), strict=True))
    along = np.clip(along, -1.5, 1.5)
    return np.exp(amount * (along + rng.uniform(-0.3, 0.3) * along**2)).astype(np.float32)


def _field_of_view(brain: np.ndarray, amount: float, rng: np.random.Generator) -> tuple[slice, ...]:
    """What is left when up to half of the brain's length falls outside, most often across the slices."""
    kept = [slice(None)] * 3
    if amount:
        axis = rng.choice(3, p=[0.6, 0.2, 0.2])
        side = bounding_box(brain)[axis]
        depth = round((0.1 + 0.4 * amount) * (side.stop - side.start))
        kept[axis] = slice(side.start + depth, None) if rng.random() < 0.5 else slice(side.stop - depth)
    return tuple(kept)


def _severity(slice_damage: float, brain_lost: float, damage: Damage) -> float:
    """Our own scale, on which a third of the slices ruined, or of the brain lost, just excludes a stack."""
    usable = np.exp(-((slice_damage / 0.25) ** 1.3) - (brain_lost / 0.25) ** 1.3)
    return float(1 - usable * (1 - 0.85 * damage.noise**1.3) * (1 - 0.65 * damage.bias**1.5))
