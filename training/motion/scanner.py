"""Planes of a moving head as a scanner acquires them, each with its true ripple share.

Motion is applied in complex k-space, and the noise is added last. The truth is taken before the noise and
the other faults, so the network learns to overlook them.
"""

import functools
import math
import random
from collections.abc import Iterator

import torch
from torch import Tensor, fft
from torch.nn import functional

from bidsqc.motion.ripples import CELL, brain_in_cells
from bidsqc.motion.simulator import rotation_matrices
from training.motion import faults
from training.motion.chance import chance, log_uniform, one_of, smooth_field
from training.motion.courses import MOMENTS, Motion, draw_motion, draw_order, draw_poses
from training.motion.heads import Source

SIDE = 128  # pixels of 1 mm, of the planes that the network is trained on
COLUMNS = 144  # the read-out direction, along which nothing spreads
DETAIL_MM = (0.7, 3.0)  # detail is the difference of two Gaussian blurs with these standard deviations
VOXEL_MM = {(1.0, 1.0): 10, (0.5, 1.0): 5, (1.0, 1.4): 3, (1.4, 2.2): 2, (2.2, 3.2): 0.6}  # and how often
LEAST_BRAIN_PIXELS = 3500
SCANS_OF_A_STACK = 5


def draw_planes(source: Source, lookalikes: float) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Scans of the same few planes: images and masks (planes, SIDE, SIDE), and each cell's ripple share.

    `lookalikes` is the share of scans that show a still head with a fault that looks much like motion.
    """
    stack = _Stack(source)
    rows, columns = fft.fftfreq(stack.rows)[:, None], fft.fftfreq(COLUMNS)
    for _ in range(SCANS_OF_A_STACK):
        fault = one_of(faults.FAULTS) if chance(0.38) else None
        voxel_mm = random.uniform(*one_of(VOXEL_MM))
        if lookalike := chance(lookalikes):
            fault, voxel_range = one_of(faults.LOOKALIKES)
            voxel_mm = log_uniform(*voxel_range)
        if not lookalike and chance(0.25 if fault else 0.85):
            spectra, stills, pose = _moved(stack, draw_motion(stack.poses), rows, columns, voxel_mm)
        else:
            spectra, stills, pose = stack.spectra(0), None, 0
        top = (stack.rows - SIDE) // 2 + random.randint(-25, 25)
        window = (..., slice(top, top + SIDE), slice((COLUMNS - SIDE) // 2, (COLUMNS + SIDE) // 2))
        brain = faults.misplaced_mask(stack.brain(pose)[window])
        kept = (brain.sum(dim=(1, 2)) > LEAST_BRAIN_PIXELS).nonzero()[:, 0]
        kept = kept[torch.randperm(len(kept))[:4]]
        if len(kept) == 0:
            continue
        brain, passed = brain[kept], _passband(rows, columns, voxel_mm, stack.interpolated)
        signal, shares = fft.ifft2(spectra[kept] * passed), torch.zeros(len(kept), SIDE // CELL, SIDE // CELL)
        if stills is not None:
            stills = fft.ifft2(stills[:, kept] * passed)
            if chance(0.3):
                signal = _unfolded(signal, stills[0])
            if chance(0.1):  # some simulators keep the real part
                signal = signal.real + 0j
            shares = ripple_shares(faults.magnitude(signal[window]), faults.magnitude(stills[window]), brain)
        yield faults.finished(signal, window, brain, passed != 0, voxel_mm, fault), brain, shares


class _Stack:
    """Parallel planes through a head in a few poses, with pixels of 1 mm. Rows are phase encoded."""

    def __init__(self, source: Source) -> None:
        self.source, self.rows = source, random.choice([200, 216, 224, 240, 256])
        thick = source.slice_axis is not None
        normal = source.slice_axis if thick else random.randrange(3)
        axes = [normal, *random.sample([axis for axis in range(3) if axis != normal], 2)]
        self.interpolated = chance(0.55) or float(source.spacing[axes[1:]].max()) > 1.2
        self._to_voxels = torch.eye(3)[:, axes]
        if self.interpolated:
            turn = rotation_matrices(torch.randn(3) * torch.tensor([12.0, 0, 0] if thick else [12.0] * 3))
            self._to_voxels = self._to_voxels @ turn * log_uniform(0.92, 1.3) / source.spacing[:, None]
        else:
            self._to_voxels[normal] /= source.spacing[normal]
        # Phase encoding across the planes takes a whole stack of them.
        self.encoded_across = chance(0.12 if thick else 0.008)
        if self.encoded_across:
            depths = (torch.arange(20) - 10) * random.uniform(3 if thick else 1, 6)
        else:
            depths = (torch.rand(2) - 0.5) * 95
        step = float(self._to_voxels[normal, 0].abs())
        self._depths = ((depths + 8) * step).round() / step
        self._columns = torch.arange(COLUMNS) - COLUMNS // 2 + random.randint(-20, 20)
        self.poses = draw_poses()
        self.spectra = functools.cache(lambda pose: fft.fft2(self._sample(source.voxels, pose, "bilinear")))
        self.brain = functools.cache(lambda pose: self._sample(source.brain, pose, "nearest") > 0.5)

    def _sample(self, volume: Tensor, index: int, mode: str) -> Tensor:
        pose, shape = self.poses.values[index] - self.poses.values[0], torch.tensor(volume.shape)
        scale = 2 / (shape - 1)
        matrix = (self._to_voxels @ rotation_matrices(pose[:3]) * scale[:, None]).flip(0)
        origin = ((shape // 2 + self._to_voxels @ pose[3:]) * scale - 1).flip(0)
        rows = torch.arange(self.rows) - self.rows // 2
        grid = origin + self._depths[:, None, None] * matrix[:, 0] + rows[:, None] * matrix[:, 1]
        grid = grid[:, :, None] + self._columns[:, None] * matrix[:, 2]
        return functional.grid_sample(volume[None, None], grid[None], mode, align_corners=True)[0, 0]


def _passband(rows: Tensor, columns: Tensor, voxel_mm: float, interpolated: bool) -> Tensor:
    """The part of k-space that is acquired, and its weights."""
    row_edge = 0.5 / voxel_mm * (random.uniform(0.6, 1) if chance(0.2) else 1)
    passed = ((rows.abs() <= row_edge) & (columns.abs() <= 0.5 / voxel_mm)).float()
    if chance(0.15):  # partial Fourier
        passed = passed * (rows > -row_edge * random.uniform(0.5, 0.75))
    if interpolated:  # give back the sharpness that linear interpolation took
        passed = passed / (rows.sinc() * columns.sinc()) ** random.uniform(0.5, 2)
    return passed


def _moved(
    stack: _Stack, motion: Motion, rows: Tensor, columns: Tensor, voxel_mm: float
) -> tuple[Tensor, Tensor, int]:
    """The planes' spectra; those of the head held still in each pose that they may show; the main pose."""
    across = stack.encoded_across
    if across:
        frequency = fft.fftfreq(len(stack.spectra(0)))[:, None, None]
        moments = ((frequency + 0.5) * MOMENTS).long()
        importance = 1 / (1 + (frequency / 0.15) ** 2)
    else:
        moments = draw_order(rows, columns, voxel_mm, stack.source.slice_axis is not None)[None]
        importance = (1 / (1 + (rows / 0.1) ** 2)).expand_as(moments)
    time_shares = torch.bincount(moments.flatten(), importance.flatten(), MOMENTS) / importance.sum()
    pose_shares = time_shares @ motion.blend
    poses = [pose for pose in pose_shares.argsort(descending=True).tolist() if pose_shares[pose] > 0]
    stills = [stack.spectra(pose) for pose in poses if pose == poses[0] or pose_shares[pose] > 0.2]
    if stack.poses.in_line and len(poses) > 1:  # a head between two neighbouring poses
        place = float(pose_shares @ torch.arange(len(pose_shares)).float())
        before = min(int(place), len(pose_shares) - 2)
        stills.append(torch.lerp(stack.spectra(before), stack.spectra(before + 1), place - before))

    acquired = sum(
        (fft.fft(stack.spectra(pose), dim=0) if across else stack.spectra(pose)) * motion.blend[moments, pose]
        for pose in poses
    )
    if motion.shifts.any():
        order = motion.shifts.argsort(dim=0)
        median = order.gather(0, (time_shares[order].cumsum(dim=0) < 0.5).sum(dim=0, keepdim=True))
        shifts = (motion.shifts - motion.shifts.gather(0, median))[moments]
        phase = 2 * math.pi * (shifts[..., 0] * rows + shifts[..., 1] * columns)
        acquired = acquired * torch.complex(phase.cos(), phase.sin())
    acquired = acquired * motion.gain[moments]
    return fft.ifft(acquired, dim=0) if across else acquired, torch.stack(stills), poses[0]


def _unfolded(signal: Tensor, still: Tensor) -> Tensor:
    """Parallel imaging cannot unfold what does not fit the coils' fields, so errors recur elsewhere."""
    leak = torch.complex(smooth_field(signal.shape), smooth_field(signal.shape)) * random.uniform(0.1, 0.5)
    return signal + leak * (signal - still).roll(signal.shape[1] // random.choice([2, 2, 3]), dims=1)


def ripple_shares(planes: Tensor, stills: Tensor, brain: Tensor) -> Tensor:
    """The true ripple share of each cell of `planes`, given the same planes still: (poses, *planes.shape).

    The detail of each still pose is fitted to the plane's with its first and second derivatives, since a
    mere shift or blur is no ripple. The smallest remainder counts.
    """
    size = planes.shape[-2:]
    squared = fft.fftfreq(size[0])[:, None] ** 2 + fft.rfftfreq(size[1]) ** 2
    narrow, wide = ((-2 * math.pi**2 * mm**2 * squared).exp() for mm in DETAIL_MM)
    details = fft.irfft2(fft.rfft2(torch.cat([planes[None], stills])) * (narrow - wide), size)
    inside = functional.pad(brain[:, 3:-3, 3:-3], (3, 3, 3, 3)).float()  # the filter wraps at the edges
    seen, still = details[0] * inside, details[1:]
    neighbours = [still.roll(step, axis) for axis in (-1, -2) for step in (-1, 1)]
    basis = (torch.stack([still, *neighbours], dim=2) * inside[:, None]).flatten(3)
    gram = (basis @ basis.mT).double() + 1e-6 * torch.eye(5)
    weights = torch.linalg.solve(gram, (basis @ seen.flatten(1)[..., None]).double()).float()
    errors = (seen - (weights.mT @ basis).view(still.shape)).square()
    error = errors[errors.sum(dim=(2, 3)).argmin(dim=0), torch.arange(len(planes))]
    power = seen.square().sum(dim=(1, 2), keepdim=True) / inside.sum(dim=(1, 2), keepdim=True)
    return (
        functional.avg_pool2d(error, CELL) / brain_in_cells(inside).clamp(min=1e-3) / (power + 1e-9)
    ).sqrt()
