"""What the quality network is told of each slice: its detail, and its fit with its neighbours.

With so few real fetuses to learn from, a network on pixels would learn those fetuses. These numbers carry
over: a slice's detail is relative to the other slices', and none follows the mask's outline.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from bidsqc.core.grids import bounding_box
from bidsqc.core.metric import attempt
from bidsqc.core.volume import Volume
from bidsqc.fetal import faults
from bidsqc.fetal.networks import as_slices, resized
from bidsqc.fetal.slices import MARGIN_MM, BrainSlices, unit_length
from bidsqc.fetal.stack import Stack

PIXEL_MM = 1.3
BANDS_MM = (0.8, 1.6, 3.2, 6.4)  # Gaussian widths; a band of detail lies between two of them
FLOOR = 1e-3  # of the usual signal, under logarithms


def describe(stack: Stack) -> np.ndarray:
    """(slice, descriptor), for `stack.slices`. Reversing the stack reverses the rows.

    The first four columns hold for the whole stack: its cut, shading, noise and sharpness.
    """
    slices = _resampled(stack)
    pyramid = [slices.images, *(slices.smoothed(slices.images, width) for width in BANDS_MM)]
    whole = attempt(["shading"], lambda: [faults.shading(slices)])
    whole |= attempt(["noise"], lambda: [faults.relative_noise(slices)])
    whole |= attempt(["sharpness"], lambda: [faults.sharpness(slices)])
    columns = [
        faults.fov_cut(stack),
        *(whole.values.get(name, 0) for name in ("shading", "noise", "sharpness")),
        np.log(stack.image.spacing[2] / slices.radius_mm),
        np.log(stack.image.spacing[2]),
        stack.slices.weights,
        stack.slices.loss,
        *_detail(slices, pyramid),
        *_fit(slices, pyramid),
    ]
    return np.column_stack(np.broadcast_arrays(*columns)).astype(np.float32)


def _resampled(stack: Stack) -> BrainSlices:
    """The head alone, with pixels of PIXEL_MM."""
    spacing = stack.image.spacing
    box = bounding_box(stack.brain, np.r_[np.ceil(MARGIN_MM / spacing[:2]), 0])
    image, brain = (
        np.moveaxis(resized(as_slices(each[box]), spacing, PIXEL_MM)[:, 0].numpy(), 0, -1)
        for each in (stack.image.data, stack.brain)
    )
    # Relative to each slice's own maximum, so that a slice with a pixel or two of brain keeps them.
    kept = brain > 0.5 * brain.max(axis=(0, 1))
    return BrainSlices(Volume(image, np.diag([PIXEL_MM, PIXEL_MM, spacing[2], 1])), kept)


def _detail(slices: BrainSlices, pyramid: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Each band's log size against the next and against the signal, less that of the sharper slices."""
    bands = np.abs(np.diff(pyramid, axis=0))
    sizes = np.log((np.abs([*bands, slices.images]) * slices.heads).mean(axis=(2, 3)) + FLOOR**2)
    for ratio in (*(sizes[:-1] - sizes[1:]), sizes[1] - sizes[-1]):
        yield ratio - np.quantile(ratio, 0.7, weights=slices.weights, method="inverted_cdf")


def _fit(slices: BrainSlices, pyramid: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Correlations with the slices nearby, as they lie and after the best shift, and those shifts."""
    detail = slices.detail()
    for band in (unit_length(detail), unit_length((pyramid[2] - pyramid[4]) * slices.heads)):
        for lag in (1, 2):
            yield from _either_side((band[:-lag] * band[lag:]).sum(axis=(1, 2)), lag, len(band))
        between = unit_length(ndimage.convolve1d(band, [1, 0, 1], axis=0, mode="constant"))
        yield (band * between).sum(axis=(1, 2))
    for lag in (1, 2, 3):
        shifts, peaks = slices.align(detail, lag)
        yield from _either_side(peaks, lag, len(detail))
        yield from _either_side(np.log1p(np.linalg.norm(shifts, axis=1)), lag, len(detail))
        if lag == 1:
            yield from _off_course(np.cumsum(np.r_[np.zeros((1, 2)), shifts], axis=0))


def _either_side(of_pairs: np.ndarray, lag: int, count: int) -> np.ndarray:
    """The lesser and the greater of each slice's two pairs. A slice near an end has one, or none."""
    sides = np.full((2, count), np.nan)
    sides[0, lag:] = sides[1, : len(of_pairs)] = of_pairs
    return np.nan_to_num([np.fmin(*sides), np.fmax(*sides)])


def _off_course(positions: np.ndarray) -> list[np.ndarray]:
    """log(1 + mm) from each slice's position to its neighbours' midpoint, and to the median of seven."""
    midpoint = ndimage.convolve1d(positions, [0.5, 0, 0.5], axis=0, mode="mirror")
    course = ndimage.median_filter(positions, (7, 1), mode="mirror")
    return [np.log1p(np.linalg.norm(positions - each, axis=1)) for each in (midpoint, course)]
