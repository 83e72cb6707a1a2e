"""What the networks see: the brain alone, on a fixed grid, free of intensity scale and slow bias.

A view is a few planes of each of the two orientations that contain the phase-encoding axis, with that
axis last: a tensor (batch, orientation, plane, channel, SIDE, SIDE) whose channels are image and mask.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bidsqc.motion.course import Course
from bidsqc.motion.head import Head, other_axes
from bidsqc.motion.simulator import simulate_planes, simulate_volumes

SIDE = 160  # pixels of 1 mm
CUBE_MM = 192
BRAIN_SHARES = (0.1, 0.9)  # planes nearer the edge hold too little brain
BIAS_BLOCK = 16
CONTRAST_GAIN = 4.0

PlaneSource = Callable[[Head, Course, int, int, Tensor], Tensor]


def spread(planes: int, offsets: Tensor) -> Tensor:
    """Evenly spaced positions (batch, planes) in the brain. Offsets (batch) from 0 to 1 interleave."""
    first, last = BRAIN_SHARES
    return first + (last - first) * (torch.arange(planes) + offsets[:, None]) / planes


def stored_planes(head: Head, _: Course, axis: int, normal: int, planes: Tensor) -> Tensor:
    """The scan's own planes, laid out as `simulate_planes` lays them out."""
    return _planes_of(head.voxels, axis, normal, planes)


def cut_planes(
    head: Head, course: Course, axis: int, positions: Tensor, source: PlaneSource = simulate_planes
) -> tuple[Tensor, Tensor]:
    """Images and brain masks (batch, orientation, plane, SIDE, SIDE), not yet normalised."""
    images, masks = [], []
    for across in other_axes(axis):
        normal = 3 - axis - across
        planes = head.planes_at(normal, positions)
        images.append(_on_grid(source(head, course, axis, normal, planes), head, (across, axis)))
        masks.append(_on_grid(_planes_of(head.brain, axis, normal, planes).float(), head, (across, axis)))
    return torch.stack(images, dim=1), torch.stack(masks, dim=1) > 0.5


def as_view(images: Tensor, masks: Tensor) -> Tensor:
    inside = masks.float()
    pair = torch.stack([images * inside, inside], dim=-3)
    coarse = functional.avg_pool2d(pair.flatten(0, -4), BIAS_BLOCK)
    for _ in range(2):
        coarse = functional.avg_pool2d(coarse, 3, stride=1, padding=1)
    smooth = functional.interpolate(coarse, size=(SIDE, SIDE), mode="bilinear").view(pair.shape)
    relative = images * smooth[..., 1, :, :] / smooth[..., 0, :, :].clamp(min=1e-6)
    return torch.stack([(relative.clamp(0, 3) - 1) * CONTRAST_GAIN * inside, inside], dim=-3)


def cut_cubes(head: Head, course: Course, axis: int, side: int) -> tuple[Tensor, Tensor]:
    """Whole images and brain masks (batch, side, side, side) for the paper's 3D network."""
    images = simulate_volumes(head, course, axis)
    pair = torch.stack([images, head.brain.float().expand_as(images)], dim=1)
    zooms = [spacing * side / CUBE_MM for spacing in head.spacing]
    size = [round(length * zoom) for length, zoom in zip(head.brain.shape, zooms, strict=True)]
    cubes = _centred(functional.interpolate(pair, size=size, mode="area"), head, (0, 1, 2), side)
    return cubes[:, 0], cubes[:, 1] > 0.5


def _planes_of(volume: Tensor, axis: int, normal: int, planes: Tensor) -> Tensor:
    return volume.permute(normal, 3 - axis - normal, axis)[planes.to(volume.device)]


def _on_grid(planes: Tensor, head: Head, axes: tuple[int, int]) -> Tensor:
    size = tuple(round(head.brain.shape[axis] * head.spacing[axis]) for axis in axes)
    if size != planes.shape[-2:]:
        planes = functional.interpolate(planes, size=size, mode="bicubic", antialias=True)
    return _centred(planes, head, axes, SIDE)


def _centred(images: Tensor, head: Head, axes: tuple[int, ...], side: int) -> Tensor:
    """Crop or pad the last dimensions, which span the head's `axes`, to `side` about the brain's centre."""
    padding: list[int] = []
    for axis, length in zip(axes, images.shape[-len(axes) :], strict=True):
        before = side // 2 - round(float(head.centre[axis]) * length / head.brain.shape[axis])
        padding = [before, side - length - before, *padding]
    return functional.pad(images, padding)
