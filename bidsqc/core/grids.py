"""Resizing and morphology. SciPy's take seconds on a whole head; these take milliseconds.

Positions are in grid millimetres: (index + 0.5) x spacing. Resizing keeps them, and they ignore
the header's rotation and shear, so that neither can change a result.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

Box = tuple[slice, ...]
WHOLE: Box = (slice(None),) * 3
BAND = 16  # rows of a resizing matrix that are applied at once; the rest of their columns are zero
CACHED_VOXELS = 2**19  # a large image is shrunk in slabs of this size, which is twice as quick
WIDE_MM = 275.0  # a field of view past this holds much more than a head


def steps(spacing: np.ndarray, size_mm: float) -> np.ndarray:
    """How many voxels along each axis make about `size_mm`."""
    # Not 0.5: common voxel sizes would sit on the tie, where a header's last digit decides.
    return np.maximum(size_mm / spacing + 0.42, 1).astype(int)


def strided(spacing: np.ndarray, size_mm: float) -> Box:
    return tuple(slice(None, None, step) for step in steps(spacing, size_mm))


def coarse_grid(shape: Sequence[int], spacing: np.ndarray, size_mm: float) -> tuple[list[int], np.ndarray]:
    """The shape and spacing of a grid of about `size_mm` over the same field of view."""
    coarse = np.maximum(np.array(shape) // steps(spacing, size_mm), 2)
    return coarse.tolist(), spacing * shape / coarse


def resize(data: np.ndarray, shape: Sequence[int], box: Box = WHOLE) -> np.ndarray:
    """The same field of view in another shape: linear interpolation up, local means down.

    Only the `box` of the result is computed and returned.
    """
    # Work along the first axis is the quickest, so it is done while the array is largest.
    if math.prod(shape) >= data.size:
        return _resized(data, shape, box, axes=(2, 1, 0))
    planes = range(shape[0])[box[0]]
    at_once = max(CACHED_VOXELS * shape[0] // data.size, 1)
    slabs = (planes[start : start + at_once] for start in range(0, len(planes), at_once))
    boxes = ((slice(slab.start, slab.stop, slab.step), *box[1:]) for slab in slabs)
    return np.concatenate([_resized(data, shape, each, axes=(0, 1, 2)) for each in boxes])


def _resized(data: np.ndarray, shape: Sequence[int], box: Box, axes: Sequence[int]) -> np.ndarray:
    for axis in axes:
        old, new = data.shape[axis], shape[axis]
        if old == new:
            data = data[(*WHOLE[:axis], box[axis])]
        else:
            data = _resized_along(data, axis, _bands(old, new, *box[axis].indices(new)))
    return np.ascontiguousarray(data, np.float32)


def _resized_along(
    data: np.ndarray, axis: int, bands: Sequence[tuple[slice, slice, np.ndarray]]
) -> np.ndarray:
    result = np.empty((*data.shape[:axis], bands[-1][0].stop, *data.shape[axis + 1 :]), np.float32)
    if axis:
        data = np.ascontiguousarray(data, np.float32)
    for new, old, weights in bands:
        if axis == 0:
            rows = np.ascontiguousarray(data[old], np.float32).reshape(weights.shape[1], -1)
            np.matmul(weights, rows, out=result.reshape(len(result), -1)[new])
        elif axis == 1:
            np.matmul(weights, data[:, old], out=result[:, new])
        else:
            np.matmul(data[..., old], weights.T, out=result[..., new])
    return result


@functools.lru_cache(maxsize=1024)
def _bands(old: int, new: int, *wanted: int) -> list[tuple[slice, slice, np.ndarray]]:
    """The resizing matrix's rows in `range(*wanted)`, as blocks: their rows, columns and weights."""
    width = max(old / new, 1)
    distance = np.abs((np.arange(*wanted)[:, None] + 0.5) * old / new - (np.arange(old) + 0.5))
    overlap = np.clip((width + 1) / 2 - distance, 0, 1)
    weights = (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)
    bands = []
    for start in range(0, len(weights), BAND):
        rows = slice(start, min(start + BAND, len(weights)))
        first, last = np.flatnonzero(weights[rows].any(axis=0))[[0, -1]]
        bands.append((rows, slice(first, last + 1), weights[rows, first : last + 1].copy()))
    return bands


def blurred(data: np.ndarray, sigma: np.ndarray | float, mode: str, truncate: float) -> np.ndarray:
    """SciPy's `gaussian_filter` over the last three axes, as matrices, which on a coarse grid is quicker."""
    data = np.asarray(data, np.float32)
    x, y, z = (
        ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), each, 0, mode=mode, truncate=truncate)
        if each
        else np.eye(size, dtype=np.float32)
        for size, each in zip(data.shape[-3:], np.broadcast_to(sigma, 3), strict=True)
    )
    return (x @ (y @ (data @ z.T)).reshape(*data.shape[:-2], -1)).reshape(data.shape)


def resize_mask(mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The nearest voxel's value, in another shape."""
    for axis in (0, 1, 2) if math.prod(shape) < mask.size else (2, 1, 0):
        nearest = (np.arange(shape[axis]) + 0.5) * mask.shape[axis] / shape[axis]
        mask = mask.take(nearest.astype(int), axis=axis)
    return mask


def bounding_box(mask: np.ndarray, margin: np.ndarray | int = 0) -> Box:
    """The box around a 3D mask that is not empty, widened by `margin` voxels where the array allows."""
    plane = np.asarray(mask.any(axis=0))
    lines = (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))
    return tuple(
        slice(max(int(index[0] - extra), 0), min(int(index[-1] + extra) + 1, size))
        for index, extra, size in zip(
            map(np.flatnonzero, lines), np.broadcast_to(margin, 3), mask.shape, strict=True
        )
    )


def neighbours(axis: int) -> tuple[Box, Box]:
    """Two views that pair each voxel with the next one along an axis."""
    before = (slice(None),) * axis
    return (*before, slice(None, -1)), (*before, slice(1, None))


class PackedMask:
    """A mask in an eighth of the memory. Up to three slices, or `[:]`, give that part as an array."""

    def __init__(self, mask: np.ndarray) -> None:
        self._bits, self._length = _packed(mask), mask.shape[2]

    def __getitem__(self, box: Box | slice) -> np.ndarray:
        x, y, z, *_ = (*(box if isinstance(box, tuple) else (box,)), *WHOLE)
        return np.unpackbits(self._bits[x, y], axis=2, count=self._length).view(bool)[:, :, z]


def _packed(mask: np.ndarray) -> np.ndarray:
    """Eight voxels of the last axis to a byte, which makes morphology as many times quicker."""
    return np.ascontiguousarray(np.packbits(mask, axis=2))


def _unpacked(bits: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.unpackbits(bits, axis=2, count=like.shape[2]).view(bool)


def _grow(bits: np.ndarray, axis: int) -> np.ndarray:
    if axis < 2:
        first, second = neighbours(axis)
        grown = bits.copy()
        grown[first] |= bits[second]
        grown[second] |= bits[first]
    else:  # the neighbours are the bits to either side, which for the end bits lie in the next bytes
        grown, from_next, from_last = bits | bits << 1 | bits >> 1, bits >> 7, bits << 7
        from_next[..., 0] = from_last[..., -1] = 0
        grown.ravel()[:-1] |= from_next.ravel()[1:]
        grown.ravel()[1:] |= from_last.ravel()[:-1]
    return grown


def _with_faces(bits: np.ndarray) -> np.ndarray:
    return _grow(bits, 0) | _grow(bits, 1) | _grow(bits, 2)


def _with_edges(bits: np.ndarray) -> np.ndarray:
    along_x = _grow(bits, 0)
    return _grow(along_x, 1) | _grow(along_x | _grow(bits, 1), 2)


def _inverted(bits: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The spare bits of each row's last byte stay 0, like all that is beyond the array."""
    return ~bits & np.packbits(np.ones(like.shape[2], bool))


def dilate_faces(mask: np.ndarray) -> np.ndarray:
    """Add each voxel's 6 neighbours."""
    return _unpacked(_with_faces(_packed(mask)), mask)


def dilate(mask: np.ndarray) -> np.ndarray:
    """Add each voxel's 18 neighbours."""
    return _unpacked(_with_edges(_packed(mask)), mask)


def erode(mask: np.ndarray) -> np.ndarray:
    """Keep the voxels whose 18 neighbours are all in the mask, or beyond the array."""
    return _unpacked(~_with_edges(_inverted(_packed(mask), mask)), mask)


def opened(mask: np.ndarray, faces_only: bool = False) -> np.ndarray:
    """Drop whatever is thinner than three voxels: an erosion and a dilation, by 18 neighbours or by 6."""
    grow = _with_faces if faces_only else _with_edges
    return _unpacked(grow(_inverted(grow(_inverted(_packed(mask), mask)), mask)), mask)


def largest_piece(mask: np.ndarray) -> np.ndarray:
    pieces, count = ndimage.label(mask)
    return pieces == np.bincount(pieces[mask]).argmax() if count > 1 else mask


def filled(mask: np.ndarray) -> np.ndarray:
    """The mask with every hole that does not reach the array's edge."""
    pieces, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return (pieces != pieces.flat[0])[(slice(1, -1),) * mask.ndim]


def filled_by_slice(mask: np.ndarray, axis: int) -> np.ndarray:
    """The mask with every hole that does not reach the edge of its own slice."""
    in_plane = ndimage.generate_binary_structure(3, 1)
    in_plane[[0, 2]] = False
    gaps = np.pad(~np.moveaxis(mask, axis, 0), [(0, 0), (1, 1), (1, 1)], constant_values=True)
    pieces, _ = ndimage.label(gaps, in_plane)
    return np.moveaxis((pieces != pieces[:, :1, :1])[:, 1:-1, 1:-1], 0, axis)


def distance_mm(mask: np.ndarray, spacing: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """How far each voxel of a grid of `shape` is from the mask, to about 2 mm."""
    coarse, coarse_spacing = coarse_grid(mask.shape, spacing, 4.0)
    outside = ~resize_mask(mask, coarse)
    return resize(ndimage.distance_transform_edt(outside, sampling=coarse_spacing), shape)
