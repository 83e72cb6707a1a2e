"""The brain in an echo-planar image, in which it is the one large bright body."""

import numpy as np
from scipy import ndimage

from bidsqc.core import grids
from bidsqc.core.errors import NoBrainFound

FINEST_MM = 3.0
BIAS_MM, GROWTH_ROUNDS = 20.0, 2
NECK_MM = 7.0  # bridges up to twice as wide, as to the eyes, are cut
CORE, RIM = 0.6, 0.4  # as shares of the brain's brightness nearby
MIN_BRAIN_ML = 30.0
MIN_CONTRAST = 1.1  # of the brain's own signal against the noise floor


def epi_brain_mask(image: np.ndarray, spacing: np.ndarray, slice_axis: int) -> np.ndarray:
    """The brain's voxels. Raises NoBrainFound for noise, or for an image with nothing of a brain's size."""
    image = np.maximum(image, 0)
    # Fine voxels are noisy, and show sulci that would break the brain up.
    image = ndimage.gaussian_filter(image, 0.42 * np.sqrt(np.maximum((FINEST_MM / spacing) ** 2 - 1, 0)))
    floor = abs(np.percentile(ndimage.uniform_filter(image, 3), 5))  # of the noise; 0 can round to below 0
    image = np.sqrt(np.maximum(image - floor, 0)) * np.sqrt(image + floor)  # noise adds in quadrature
    bright = image > _clip_level(image)
    if not bright.any():
        raise NoBrainFound("No brain was found in the run: its first volumes are blank or constant.")
    for _ in range(GROWTH_ROUNDS):  # far from the coil, brain is darker than any one level allows
        bright |= grids.opened(image > _brightness(image, bright, spacing) / 2)
    flat = _bridged(image / _brightness(image, bright, spacing), slice_axis)
    solid = grids.filled_by_slice(flat > CORE, slice_axis)
    core = grids.largest_piece(_depth_mm(solid, spacing) > NECK_MM)
    reach = _depth_mm(~core, spacing)
    brain = solid & (reach <= NECK_MM + 3)
    brain = grids.largest_piece(brain | (grids.dilate_faces(brain) & (flat > RIM)))
    brain = grids.filled_by_slice(brain | grids.erode(grids.dilate(brain)) & (flat > RIM / 2), slice_axis)
    if (
        not core.any()
        or brain.all()
        or brain.sum() * spacing.prod() < 1000 * MIN_BRAIN_ML
        or np.median(image[brain]) < MIN_CONTRAST * floor
    ):
        raise NoBrainFound("No brain was found in the run. Check the file, or give a mask with `--masks`.")
    return brain


def _clip_level(image: np.ndarray) -> float:
    """The level that is half the median of all that is brighter."""
    ordered = np.sort(image, axis=None)
    level = float(ordered.mean())
    for _ in range(10):
        level = ordered[(np.searchsorted(ordered, level) + len(ordered) - 1) // 2] / 2
    return level if ordered[0] < ordered[-1] else np.inf


def _brightness(image: np.ndarray, bright: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The smooth level of the bright tissue near each voxel, which follows the coil's sensitivity."""
    shape, coarse = grids.coarse_grid(image.shape, spacing, 8.0)
    level = np.median(image[bright])
    total, weight = (
        ndimage.gaussian_filter(grids.resize(each, shape), BIAS_MM / coarse)
        for each in (np.minimum(image, 2 * level) * bright, bright)
    )
    return grids.resize((total + 0.01 * level) / (weight + 0.01), image.shape)


def _bridged(image: np.ndarray, slice_axis: int) -> np.ndarray:
    """The image with dark slices filled in from their neighbours, so that none cuts the brain in two."""
    slices = np.moveaxis(image, slice_axis, 0)
    closed = ndimage.grey_closing(np.pad(slices, ((4, 4), (0, 0), (0, 0))), size=(5, 1, 1))[4:-4]
    dark = slices.sum(axis=(1, 2)) < 0.6 * closed.sum(axis=(1, 2))
    return np.moveaxis(np.where(dark[:, None, None], closed, slices), 0, slice_axis)


def _depth_mm(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(mask, sampling=spacing)
