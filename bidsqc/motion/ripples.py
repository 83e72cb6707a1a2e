"""The ripples and doubled edges that head motion leaves in a brain, measured plane by plane.

A plane's *detail* is what a band-pass filter leaves of it. Its *ripple share* is the root mean square of the
detail that motion put there, over that of all its detail: 0 in a still scan, and 1 when no anatomy is left.
A network estimates the share for each cell of a plane, whatever the contrast and the phase-encoding axis.
"""

import functools
from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bidsqc.core.errors import Undefined
from bidsqc.core.grids import bounding_box
from bidsqc.core.resources import side_by_side
from bidsqc.io.weights import with_weights
from bidsqc.motion.head import other_axes
from bidsqc.motion.scale import RIPPLE_WEIGHTS

CELL = 16  # pixels of 1 mm along each side of a cell
SHARE_FLOOR = 0.03  # the network gives log(share + SHARE_FLOOR), so that a still plane has a finite target
SHADING_BLOCK = 8  # pixels; three box filters of three such blocks give the local mean
# The fine channel is linear up to this share of the plane's typical gradient and logarithmic above it,
# so that faint ripples in white matter are not lost beside the edges of the cortex.
FINE_KNEE = 0.1
BRAIN_SHARES = (0.08, 0.92)  # of the brain's volume before the first and the last plane
NEAR_ENOUGH_MM = 0.12  # pixels this close to 1 mm are not resampled
EDGE_PIXELS = 2  # are taken off the mask, since stripping changes the brain's very edge
LEAST_BRAIN_IN_CELL = 0.2
PLANES = 10  # of each orientation
THICK_SLICES = 1.8  # times the pixel size, or times 1 mm for finer pixels
COARSEST_PIXEL_MM = 3.2  # as in training
LEAST_SPAN_MM = 40  # of the brain along both axes of a plane


def network_input(planes: Tensor, brain: Tensor) -> Tensor:
    """Magnitude planes and their masks (planes, rows, columns) to (planes, 3, rows, columns).

    The channels are the contrast, its finest detail and the mask. Nothing outside the mask has any effect,
    and neither have the intensity scale and smooth shading.
    """
    inside = brain[:, None].float()
    planes = planes[:, None] * inside
    means = functional.avg_pool2d(torch.cat([planes, inside], dim=1), SHADING_BLOCK)
    for _ in range(3):
        means = functional.avg_pool2d(means, 3, stride=1, padding=1)
    gain = means[:, 1:] / means[:, :1].clamp(min=1e-6)
    gain = functional.interpolate(gain.clamp(max=1e3), size=planes.shape[-2:], mode="bilinear")
    contrast = (planes * gain).clamp(max=4) - inside

    core, fine, slope = inside, 4 * contrast, torch.zeros_like(contrast)
    for axis in (-1, -2):
        before, after = contrast.roll(1, axis), contrast.roll(-1, axis)
        core = core * inside.roll(1, axis) * inside.roll(-1, axis)
        fine, slope = fine - before - after, slope + (after - before).abs()
    typical = (slope * core).sum(dim=(2, 3), keepdim=True) / core.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    typical = typical + 1e-3
    fine = fine * core / (FINE_KNEE * typical)
    fine = 0.5 * fine.sign() * (fine.abs() + 1).log()
    channels = torch.cat([(contrast / typical).clamp(-8, 8), fine, inside], dim=1)
    return channels.contiguous(memory_format=torch.channels_last)


def brain_in_cells(brain: Tensor) -> Tensor:
    """Masks (planes, rows, columns) to the share of each cell that is brain."""
    return functional.avg_pool2d(brain.float(), CELL)


class RippleNetwork(nn.Module):
    """`network_input` to log(ripple share + SHARE_FLOOR) for each cell: (planes, cell rows, cell columns)."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _convolution(3, 24, size=6, stride=2),
            _convolution(24, 32, size=4, stride=2),
            _Residual(32),
            _convolution(32, 48, size=4, stride=2),
            _Residual(48),
            _convolution(48, 96, size=4, stride=2),
            _Residual(96),
        )
        self.context = nn.Sequential(nn.Linear(96, 96), nn.SiLU(), nn.Linear(96, 96))
        self.readout = nn.Sequential(nn.Linear(96, 96), nn.SiLU(), nn.Linear(96, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        cells = self.trunk(inputs).movedim(1, 3)
        # Each cell also sees the mean of its plane: ghosts and stripes are told from motion at a distance.
        weights = brain_in_cells(inputs[:, 2])[..., None]
        plane = (cells * weights).sum(dim=(1, 2)) / weights.sum(dim=(1, 2)).clamp(min=1e-3)
        return self.readout(cells + self.context(plane)[:, None, None])[..., 0].float()


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = _convolution(width, width, size=3, stride=1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.change(maps)


def _convolution(before: int, after: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, padding=(size - stride) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


@functools.cache
def ripple_network(device: torch.device) -> RippleNetwork:
    network = with_weights(RippleNetwork(), RIPPLE_WEIGHTS).eval().requires_grad_(False)
    return network.to(device)


@dataclass(frozen=True)
class Ripples:
    """The estimated ripple share of cells of brain."""

    shares: np.ndarray  # (cells,)
    weights: np.ndarray  # (cells,): the share of each that is brain
    centres_mm: np.ndarray  # (cells, 3), from the corner of the image

    @property
    def mean_share(self) -> float:
        return float(np.average(self.shares, weights=self.weights))

    @property
    def strongest_mm(self) -> np.ndarray:
        """The centres of the tenth of the cells that show the most."""
        amounts = self.shares * self.weights
        return self.centres_mm[amounts >= np.quantile(amounts, 0.9)]


def find_ripples(voxels: np.ndarray, brain: np.ndarray, spacing: np.ndarray, device: torch.device) -> Ripples:
    """Of a 3D image with its brain mask and its voxel size in mm. Raises `Undefined` if no plane can be read.

    Ripples show best in planes that contain the slowest phase-encoding axis, which sidecars seldom name.
    Two of the three orientations do, so the two that show the most count.
    """
    normals = _usable_normals(brain, spacing)
    network, count = ripple_network(device), PLANES if len(normals) > 1 else 2 * PLANES

    def across(normal: int) -> Ripples:
        return ripples_in(Sections.across(normal, count, voxels, brain, spacing), network)

    found = [
        each for each in side_by_side(*(functools.partial(across, n) for n in normals)) if len(each.shares)
    ]
    if not found:
        raise Undefined("the brain is too small to show ripples")
    worst = sorted(found, key=lambda each: each.mean_share)[-2:]
    return Ripples(*(np.concatenate(parts) for parts in zip(*map(astuple, worst), strict=True)))


def _usable_normals(brain: np.ndarray, spacing: np.ndarray) -> list[int]:
    """The axes across which planes are fine enough and hold enough brain: one for thick slices."""
    thick = spacing.max() > THICK_SLICES * max(spacing.min(), 1.0)
    normals = [int(spacing.argmax())] if thick else [0, 1, 2]
    pixel_mm = max(np.delete(spacing, normal).max() for normal in normals)
    if pixel_mm > COARSEST_PIXEL_MM:
        raise Undefined(f"pixels of {pixel_mm:.1f} mm are too coarse to show ripples")
    spans = spacing * [each.stop - each.start for each in bounding_box(brain)]
    return [normal for normal in normals if np.delete(spans, normal).min() >= LEAST_SPAN_MM]


@dataclass(frozen=True)
class Sections:
    """Parallel planes through a brain, with pixels of about 1 mm, in whole cells."""

    planes: Tensor  # (planes, rows, columns)
    brain: Tensor
    centres_mm: np.ndarray  # (planes, cell rows, cell columns, 3), from the corner of the image

    @classmethod
    def across(
        cls, normal: int, count: int, voxels: np.ndarray, brain: np.ndarray, spacing: np.ndarray
    ) -> "Sections":
        """Up to `count` of the image's own planes, with equal volumes of brain between them."""
        axes = list(other_axes(normal))
        voxels, brain = np.moveaxis(voxels, normal, 0), np.moveaxis(brain, normal, 0)
        volumes = np.count_nonzero(brain[:, ::3, ::3], axis=(1, 2)).cumsum()
        indices = np.unique(np.searchsorted(volumes, np.linspace(*BRAIN_SHARES, count) * volumes[-1]))
        _, rows, columns = bounding_box(brain[indices], np.array([0, 2, 2]))
        planes, masks = np.abs(voxels[indices, rows, columns]), brain[indices, rows, columns]
        planes = planes / max(planes[masks].mean(dtype=np.float64), np.finfo(np.float32).tiny)
        pair = torch.from_numpy(np.stack([planes, masks], axis=1, dtype=np.float32))

        size_mm = spacing[axes] * planes.shape[1:]
        pixels = np.where(
            abs(spacing[axes] - 1) <= NEAR_ENOUGH_MM, planes.shape[1:], np.ceil(size_mm)
        ).astype(int)
        if (pixels != planes.shape[1:]).any():
            pair = functional.interpolate(pair, pixels.tolist(), mode="bicubic", antialias=True)
        pair = functional.pad(pair, (0, -pixels[1] % CELL, 0, -pixels[0] % CELL))
        inside = pair[:, 1] > 0.5
        for axis in (1, 2) * EDGE_PIXELS:
            inside = inside & inside.roll(1, axis) & inside.roll(-1, axis)

        cells = np.moveaxis(np.indices(np.array(inside.shape) // (1, CELL, CELL)), 0, 3)
        centres = np.empty(cells.shape)
        centres[..., normal] = (indices[cells[..., 0]] + 0.5) * spacing[normal]
        corner = spacing[axes] * (rows.start, columns.start)
        centres[..., axes] = corner + (cells[..., 1:] + 0.5) * CELL * size_mm / pixels
        return cls(pair[:, 0].clamp(min=0), inside, centres)


@torch.no_grad()
def ripples_in(sections: Sections, network: RippleNetwork) -> Ripples:
    device = next(network.parameters()).device
    batches = zip(sections.planes.to(device).split(4), sections.brain.to(device).split(4), strict=True)
    logarithms = torch.cat([network(network_input(*batch)) for batch in batches])
    shares = (logarithms.exp() - SHARE_FLOOR).clamp(min=0).cpu().numpy()
    weights = brain_in_cells(sections.brain).numpy()
    kept = weights > LEAST_BRAIN_IN_CELL
    return Ripples(shares[kept], weights[kept], sections.centres_mm[kept])
