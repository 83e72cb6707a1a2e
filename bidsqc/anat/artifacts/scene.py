"""The views of a scan that the artifact measures share.

Damage spoils a brain mask, so the brain is taken from where the template says that it should be.
"""

import functools
from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from scipy import ndimage

from bidsqc.anat.places import Place, place_of
from bidsqc.anat.registration import Fit, priors_at, standard_positions
from bidsqc.anat.template import Template
from bidsqc.core import grids
from bidsqc.core.volume import Volume

GRID_MM = 4.0
ACROSS_MM = 3.0
SCALP_MM = 16.0  # how far the head reaches beyond the template's brain
THICK = 1.8  # slices this many times further apart than the finest voxels make a 2D acquisition
TISSUE = 0.3  # of `level`; less is air, bone, dark fluid or a hole
BLANK = 1e-4  # of `level`; less was set to zero
FAMILY = "Artifacts in the image"
SOURCE = "bidsqc"
AXES = ("left to right", "back to front", "foot to head")
PLANES = ("sagittal", "coronal", "axial")


@dataclass(frozen=True, eq=False)
class Planes:
    """Every plane of the image along one axis, which comes first here, cut to the head in 3 mm pixels."""

    values: np.ndarray  # in units of the scene's `level`
    depth: np.ndarray  # below the brain's surface, in mm; negative outside it
    inner: np.ndarray  # as the scene's


@dataclass(frozen=True, eq=False)
class Scene:
    """An image in RAS order with its brain mask and the template's fit. Each view is made once."""

    image: Volume
    brain: np.ndarray
    fit: Fit
    template: Template

    @functools.cached_property
    def spacing(self) -> np.ndarray:
        return self.image.spacing

    @property
    def slice_axis(self) -> int | None:
        """The axis of a 2D acquisition's slices."""
        return int(self.spacing.argmax()) if self.spacing.max() > THICK * self.spacing.min() else None

    @property
    def viewing_axis(self) -> int:
        """The axis across a 2D acquisition's own slices, or else across the axial ones."""
        return 2 if self.slice_axis is None else self.slice_axis

    @property
    def fine_axes(self) -> list[int]:
        return [axis for axis in range(3) if axis != self.slice_axis]

    @functools.cached_property
    def grid(self) -> tuple[list[int], np.ndarray]:
        """The shape and spacing of the coarse grid, of about 4 mm, on which the arrays below lie."""
        return grids.coarse_grid(self.image.data.shape, self.spacing, GRID_MM)

    @property
    def voxel_ml(self) -> float:
        return float(self.grid[1].prod() / 1000)

    @functools.cached_property
    def _coarse(self) -> np.ndarray:
        return grids.resize(self.image.data, self.grid[0])

    @functools.cached_property
    def coarse_brain(self) -> np.ndarray:
        return grids.resize_mask(self.brain, self.grid[0])

    @functools.cached_property
    def level(self) -> float:
        """The brain's upper quartile: white matter in a T1w scan, and about grey matter in the others."""
        values = self._coarse[self.coarse_brain]
        return float(np.quantile(values[values > 0], 0.75))

    @functools.cached_property
    def small(self) -> np.ndarray:
        """The image in units of `level`."""
        return self._coarse / np.float32(self.level)

    @functools.cached_property
    def depth(self) -> np.ndarray:
        return self.depth_from(np.zeros(3))

    def depth_from(self, corner_mm: np.ndarray) -> np.ndarray:
        """Millimetres below the surface of the template's brain, on the coarse grid moved to a corner."""
        shape, spacing = self.grid
        depths, affine = _template_depth(self.template)
        to_index = np.linalg.inv(self.fit.to_grid @ affine) @ from_matvec(
            np.diag(spacing), corner_mm + spacing / 2
        )
        return ndimage.affine_transform(depths, to_index, output_shape=shape, order=1, cval=depths.min())

    @functools.cached_property
    def standard(self) -> list[np.ndarray]:
        """ICBM152's x, y and z."""
        return standard_positions(self.fit, self.template, *self.grid)

    @functools.cached_property
    def inner(self) -> np.ndarray:
        """The brain without its rim, and without what has lost its signal."""
        lost = grids.dilate(grids.opened(self.small < TISSUE / 2))
        return (self.depth > 5) & ~grids.dilate_faces(~self.coarse_brain) & ~lost

    @functools.cached_property
    def relative(self) -> np.ndarray:
        """The brain's intensity over what the template's tissues lead one to expect; 1 outside it."""
        inside = self.depth > 0
        priors = priors_at((np.argwhere(inside) + 0.5) * self.grid[1], self.fit, self.template).T + 1e-3
        priors /= priors.sum(axis=1, keepdims=True)
        values, trusted = self.small[inside], self.inner[inside]
        expected = np.maximum(priors @ np.linalg.lstsq(priors[trusted], values[trusted])[0], TISSUE)
        relative = np.ones_like(self.small)
        relative[inside] = values / expected
        return relative

    @functools.cached_property
    def gain(self) -> np.ndarray:
        """The brain's local level under the coils' shading, in units of `level`."""
        field = np.maximum(self.smoothed(self.relative, self.inner, 14.0)[0], 0.05)
        return field * np.quantile((self.small / field)[self.inner], 0.75)

    def smoothed(
        self, values: np.ndarray, where: np.ndarray, sigma_mm: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The local mean of coarse values over a part of the brain, and that part's local share."""
        box = grids.bounding_box(self.depth > 0)
        sums = np.zeros((2, *values.shape), np.float32)
        pair = np.stack([values[box] * where[box], where[box]])
        sums[:, *box] = ndimage.gaussian_filter(
            pair, (0, *sigma_mm / self.grid[1]), mode="constant", truncate=2.5
        )
        return sums[0] / np.maximum(sums[1], 1e-6), sums[1]

    @functools.cached_property
    def brain_box(self) -> grids.Box:
        return self.box_around(self.depth > 0)

    @functools.cached_property
    def head_box(self) -> grids.Box:
        return self.box_around(self.depth > -SCALP_MM)

    def box_around(self, region: np.ndarray) -> grids.Box:
        """The image's voxels around a region of the coarse grid."""
        coarse, zoom = grids.bounding_box(region), self.grid[1] / self.spacing
        return tuple(slice(round(s.start * z), round(s.stop * z)) for s, z in zip(coarse, zoom, strict=True))

    def fine(self, coarse: np.ndarray, box: grids.Box, shape: tuple[int, ...]) -> np.ndarray:
        """A coarse array's nearest values on a grid of `shape` over a box of the image."""
        for axis in (2, 1, 0):
            start, stop, _ = box[axis].indices(self.image.data.shape[axis])
            centres = start + (np.arange(shape[axis]) + 0.5) * (stop - start) / shape[axis]
            coarse = coarse.take(self._coarse_index(centres, axis), axis)
        return coarse

    def across(self, axis: int) -> grids.Box:
        """The head, and the whole field of view along an axis."""
        return tuple(slice(None) if each == axis else s for each, s in enumerate(self.head_box))

    @functools.cached_property
    def planes(self) -> list[Planes]:
        found = []
        for axis in range(3):
            box = self.across(axis)
            values = self.image.data[box]
            for other, step in enumerate(grids.steps(self.spacing, ACROSS_MM)):
                values = values if other == axis else _binned(values, other, step)
            masks = (self.fine(each, box, values.shape) for each in (self.depth.astype(np.int8), self.inner))
            arrays = (values / np.float32(self.level), *masks)
            found.append(Planes(*(np.ascontiguousarray(np.moveaxis(each, axis, 0)) for each in arrays)))
        return found

    def over_plane(self, pixels: np.ndarray, axis: int) -> np.ndarray:
        """A mask on one of `planes[axis]`, drawn out along that axis on the coarse grid."""
        box = tuple(
            slice(None) if each == axis else s
            for each, s in enumerate(grids.bounding_box(self.depth > -SCALP_MM))
        )
        columns = np.zeros(self.small.shape, bool)
        columns[box] = grids.resize_mask(np.expand_dims(pixels, axis), columns[box].shape)
        return columns

    def place(self, region: np.ndarray) -> Place:
        """Of a region on the coarse grid; of the whole brain if it is empty."""
        return place_of(region if region.any() else self.depth > 0, self.image, self.fit, self.template)

    def slices(self, axis: int, count: int, *coarse: np.ndarray) -> list[np.ndarray]:
        """At most `count` even slices of the brain at full resolution, and of each coarse array to match."""
        box = self.brain_box
        values = np.moveaxis(self.image.data[box], axis, 0)
        rows = np.unique(np.linspace(0, len(values), count + 2)[1:-1].astype(int))
        first, second = (each for each in range(3) if each != axis)
        chosen = self._coarse_index(box[axis].start + rows + 0.5, axis)
        down, along = (
            self._coarse_index(box[each].start + np.arange(length) + 0.5, each)
            for each, length in zip((first, second), values.shape[1:], strict=True)
        )
        matching = (np.moveaxis(array, axis, 0)[chosen].take(along, 2).take(down, 1) for array in coarse)
        return [np.divide(values[rows], np.float32(self.level), order="C"), *matching]

    def _coarse_index(self, voxels: np.ndarray, axis: int) -> np.ndarray:
        return (voxels * self.spacing[axis] / self.grid[1][axis]).astype(int)

    def in_planes(self, axis: int, indices: np.ndarray) -> np.ndarray:
        """The brain in these planes of the image, on the coarse grid."""
        chosen = np.zeros(self.small.shape, bool)
        np.moveaxis(chosen, axis, 0)[self._coarse_index(np.asarray(indices) + 0.5, axis)] = True
        return chosen & (self.depth > 0)


def _binned(values: np.ndarray, axis: int, step: int) -> np.ndarray:
    """The means of every `step` voxels along an axis."""
    rows = np.moveaxis(values, axis, 0)
    stop = len(rows) // step * step
    total = rows[0:stop:step].astype(np.float32, order="K")
    for start in range(1, step):
        total += rows[start:stop:step]
    total /= step
    return np.moveaxis(total, 0, axis)


@functools.lru_cache(maxsize=1)
def _template_depth(template: Template) -> tuple[np.ndarray, np.ndarray]:
    """The signed distance to the brain's surface, on every second voxel of the template, and its affine."""
    margin = 8
    brain = np.pad(grids.filled(template.priors[:, ::2, ::2, ::2].sum(axis=0) > 0.5), margin)
    affine = template.affine @ from_matvec(2 * np.eye(3), [-2 * margin] * 3)
    spacing = voxel_sizes(affine)
    inside, outside = (ndimage.distance_transform_edt(each, spacing) for each in (brain, ~brain))
    half = spacing.mean() / 2
    return np.where(brain, inside - half, np.maximum(half - outside, -30)).astype(np.float32), affine


def row_quantiles(values: np.ndarray, chosen: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """A quantile of the chosen values in each row; 0 for a row without any."""
    ordered = np.sort(np.where(chosen, values, np.inf).reshape(len(values), -1), axis=1)
    counts = chosen.reshape(len(values), -1).sum(axis=1)
    return np.where(counts > 0, ordered[np.arange(len(values)), (share * counts).astype(int)], 0)
