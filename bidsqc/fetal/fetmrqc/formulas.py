"""Metrics of one region, as functions of its image and mask. Slices lie along the last axis."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from bidsqc.core.errors import Undefined
from bidsqc.fetal.fetmrqc.regions import require_brain

BINS = 100
RANK_TOLERANCE = np.sqrt(1 - 0.99**2)

Formula = Callable[[np.ndarray, np.ndarray], float]


def centroid_variance(_: np.ndarray, mask: np.ndarray) -> float:
    """The variance of the slices' mask centres, summed over both axes, in pixels squared."""
    require_brain(mask)
    rows, columns, slices = np.nonzero(mask)
    areas = np.bincount(slices)
    filled = areas > 0
    centres = [np.bincount(slices, along)[filled] / areas[filled] for along in (rows, columns)]
    return np.var(centres, axis=1).sum()


def closing_change(_: np.ndarray, mask: np.ndarray) -> float:
    """The share that a closing over three slices adds to the mask."""
    require_brain(mask)
    widened = ndimage.maximum_filter1d(mask, 3, axis=2, mode="nearest")
    closed = ndimage.minimum_filter1d(widened, 3, axis=2, mode="nearest")
    return np.count_nonzero(closed != mask) / np.count_nonzero(mask)


def rank_error(image: np.ndarray, _: np.ndarray) -> float:
    """The lowest rank that fits the slices within RANK_TOLERANCE, times its relative error."""
    matrix = image.reshape(-1, image.shape[2])
    energies = np.linalg.eigvalsh(matrix.T @ matrix).clip(min=0)  # squared singular values, rising
    if not energies.any():
        raise Undefined("the slices hold no signal")
    errors = np.sqrt(np.r_[np.cumsum(energies)[-2::-1], 0] / energies.sum())
    rank = int(np.argmax(errors <= RANK_TOLERANCE)) + 1
    return rank * errors[rank - 1]


def relative_rank_error(image: np.ndarray, mask: np.ndarray) -> float:
    return rank_error(image, mask) / image.shape[2]


def laplace(values: np.ndarray) -> np.ndarray:
    return -ndimage.laplace(values)


def sobel(values: np.ndarray) -> np.ndarray:
    return np.sqrt(sum((ndimage.sobel(values, axis) / 16) ** 2 for axis in range(3)) / 3)


def filter_change(edge_filter: Callable[[np.ndarray], np.ndarray], of_mask: bool) -> Formula:
    """The formula for the mean absolute difference between the image, or the mask, and its filtered form."""

    def formula(image: np.ndarray, mask: np.ndarray) -> float:
        values = mask.astype(np.float64) if of_mask else image
        return np.abs(edge_filter(values) - values).mean()

    return formula


def in_brain(statistic: Callable[[np.ndarray], float]) -> Formula:
    """The formula for a statistic of the intensities inside the mask."""

    def formula(image: np.ndarray, mask: np.ndarray) -> float:
        require_brain(mask)
        return statistic(image[mask])

    return formula


def variation(values: np.ndarray) -> float:
    if not values.mean():
        raise Undefined("the brain holds no signal")
    return values.std() / values.mean()


def kurtosis(values: np.ndarray) -> float:
    if not np.ptp(values):
        raise Undefined("the brain has one intensity throughout")
    squares = (values - values.mean()) ** 2
    return np.mean(squares**2) / squares.mean() ** 2 - 3


def shannon_entropy(values: np.ndarray) -> float:
    return histogram_entropy(bin_numbers(values))


def bin_numbers(values: np.ndarray) -> np.ndarray:
    """Each value's bin between the least and the greatest. Integers often lie right on an edge."""
    low, high = values.min(), values.max()
    if low == high:
        return np.zeros(len(values), np.intp)
    width = (high - low) / BINS
    bins = np.rint((values - low) / width)  # the nearest edge, which is then compared exactly
    bins -= values < low + bins * width
    return np.minimum(bins, BINS - 1).astype(np.intp)


def histogram_entropy(cells: np.ndarray) -> float:
    """The entropy in nats of a histogram, given each value's cell number."""
    counts = np.bincount(cells)
    shares = counts[counts > 0] / len(cells)
    return -float(shares @ np.log(shares))
