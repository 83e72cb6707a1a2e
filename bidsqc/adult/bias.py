"""The smooth field that multiplies the image, by N4 (Tustison et al. 2010).

As in 2017 it is fitted to the whole image, on four meshes. ITK fits the spline point by point and
needs ten seconds for that even on a coarse grid. On a regular grid the same fit is three
small matrix products; the tests hold this version to SimpleITK's result.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.interpolate import BSpline

from bidsqc.adult.grids import WIDE_MM, coarse_grid, resize_mask
from bidsqc.core.volume import Volume

GRID_MM = 6.0
HEAD_SPAN_MM = 256.0
# On meshes of 1, 2, 4 and 8 spline cells across the field of view. The finest is stopped early:
# left to run, it flattens the tissues' own variation more than the published values show.
ITERATIONS = (50, 50, 50, 8)
WHITE_SLOPE = (0.055, 0.08)  # the SD of the log field left in white matter, from none taken out to all
MIN_WHITE_SAMPLES = 200
BINS = 200
FFT_LENGTH = 512
BLUR_FWHM = 0.15  # of the histogram of log intensities, by the field
WIENER_NOISE = 0.01


def bias_grid(image: Volume) -> tuple[list[int], np.ndarray]:
    return coarse_grid(image.data.shape, image.spacing, GRID_MM)


def bias_field(image: Volume, usable: np.ndarray, white: np.ndarray) -> np.ndarray:
    """The field on `bias_grid`, from the `usable` voxels. `white` is where the template has white matter."""
    samples = resize_mask(image.data, usable.shape).astype(np.float64)
    # The meshes span the image, so a wide margin of padding or neck would make them coarser.
    sizes = np.array(usable.shape)
    lengths = np.where(
        image.spacing * image.data.shape > WIDE_MM, HEAD_SPAN_MM / bias_grid(image)[1], sizes
    ).astype(int)
    centre = np.argwhere(white if white.any() else usable).mean(axis=0)
    starts = np.clip(centre - lengths / 2, 0, sizes - lengths).astype(int)
    window = tuple(map(slice, starts, starts + lengths))
    field = _log_field(samples[window], usable[window], white[window])
    return np.exp(np.pad(field, np.stack([starts, sizes - starts - lengths], axis=1), mode="edge")).astype(
        np.float32
    )


def _log_field(samples: np.ndarray, usable: np.ndarray, white: np.ndarray) -> np.ndarray:
    usable = usable & (samples > 1e-4 * np.quantile(samples, 0.99))
    field = n4_log_field(samples, usable, ITERATIONS)
    # Under the steep field of an unnormalised array coil, N4 settles on taking dim white matter for grey.
    # What the white matter's slopes then show is taken out too; lesser slopes stay, as they did in 2017.
    white = white & usable
    if np.count_nonzero(white) > MIN_WHITE_SAMPLES:
        left = _fit_field(samples / np.exp(field), white, (20, 20, 20), _off_median)
        low, high = WHITE_SLOPE
        if share := np.clip((left[white].std() - low) / (high - low), 0, 1):
            left += _fit_field(samples / np.exp(field + left), white, (0, 0, 40, 5), _off_median)
            left += n4_log_field(samples / np.exp(field + left), usable, (0, 0, 0, 20))
            field += share * left
    return field


def n4_log_field(samples: np.ndarray, usable: np.ndarray, schedule: Sequence[int]) -> np.ndarray:
    return _fit_field(samples, usable, schedule, lambda logs: logs - _sharpened(logs))


def _off_median(logs: np.ndarray) -> np.ndarray:
    return np.clip(logs - np.median(logs), -0.1, 0.1)


def _fit_field(
    samples: np.ndarray,
    usable: np.ndarray,
    schedule: Sequence[int],
    excess: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Add up splines fitted to the `excess` of the log intensities, on ever finer meshes."""
    index = np.flatnonzero(usable)
    logs = np.log(samples.take(index))
    field, residual = np.zeros(samples.shape), np.zeros(samples.shape)
    if not index.size or np.ptp(logs) < 1e-6:
        return field
    for level, iterations in enumerate(schedule):
        # The scattered-data approximation of Lee et al. 1997, one axis at a time.
        bases = [_basis(length, 2**level) for length in samples.shape]
        spread = [(basis**3 / (basis**2).sum(axis=1, keepdims=True)).T for basis in bases]
        weight = _along_each_axis([(basis**2).T for basis in bases], usable.astype(np.float64))
        weight[weight == 0] = np.inf
        for _ in range(iterations):
            residual.ravel()[index] = excess(logs - field.take(index))
            field += _along_each_axis(bases, _along_each_axis(spread, residual) / weight)
    return field


def _basis(length: int, cells: int) -> np.ndarray:
    knots = np.arange(-3.0, cells + 4)
    return BSpline.design_matrix(np.linspace(0, cells, length), knots, 3).toarray()


def _along_each_axis(matrices: list[np.ndarray], volume: np.ndarray) -> np.ndarray:
    return np.tensordot(matrices[0], matrices[1] @ volume @ matrices[2].T, axes=1)


def _sharpened(logs: np.ndarray) -> np.ndarray:
    """Each value's expectation once the field's blur is deconvolved from the histogram."""
    low, width = logs.min(), np.ptp(logs) / (BINS - 1)
    start = (FFT_LENGTH - BINS) // 2
    position = (logs - low) / width + start
    below = position.astype(np.intp)
    share = position - below
    upper = np.bincount(below, share, FFT_LENGTH)
    histogram = np.bincount(below, minlength=FFT_LENGTH) - upper + np.roll(upper, 1)

    fwhm = BLUR_FWHM / width
    lags = np.fft.fftfreq(FFT_LENGTH, 1 / FFT_LENGTH)
    blur = np.fft.rfft(2 * np.sqrt(np.log(2) / np.pi) / fwhm * np.exp2(-4 * (lags / fwhm) ** 2)).real
    sharp = np.maximum(np.fft.irfft(np.fft.rfft(histogram) * blur / (blur**2 + WIENER_NOISE)), 0)
    centres = low + (np.arange(FFT_LENGTH) - start) * width
    total, count = np.fft.irfft(np.fft.rfft([sharp * centres, sharp]) * blur)
    expected = np.divide(total, count, out=centres, where=count > 1e-9)
    return expected.take(below) + share * np.diff(expected).take(below)
