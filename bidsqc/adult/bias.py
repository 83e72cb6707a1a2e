"""The smooth field that multiplies the image, by N4 (Tustison et al. 2010).

As in 2017 it is fitted to the whole image, on four meshes. ITK fits the spline point by point and
needs ten seconds for that even on a coarse grid. On a regular grid the same fit is three
small matrix products; the tests hold this version to SimpleITK's result.
"""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import BSpline

from bidsqc.adult.grids import coarse_grid, resize_mask
from bidsqc.core.volume import Volume

GRID_MM = 6.0
# On meshes of 1, 2, 4 and 8 spline cells across the field of view. The finest is stopped early:
# left to run, it flattens the tissues' own variation more than the published values show.
ITERATIONS = (50, 50, 50, 8)
BINS = 200
FFT_LENGTH = 512
BLUR_FWHM = 0.15  # of the histogram of log intensities, by the field
WIENER_NOISE = 0.01


def bias_field(image: Volume) -> np.ndarray:
    """The field, on a coarse grid over the same field of view."""
    shape, _ = coarse_grid(image.data.shape, image.spacing, GRID_MM)
    samples = resize_mask(image.data, shape).astype(np.float64)
    usable = samples > 1e-4 * np.quantile(np.abs(samples), 0.99)
    if np.count_nonzero(usable) < 2 or np.ptp(samples[usable]) == 0:
        return np.ones(shape, np.float32)
    return np.exp(n4_log_field(samples, usable)).astype(np.float32)


def n4_log_field(samples: np.ndarray, usable: np.ndarray, schedule: Sequence[int] = ITERATIONS) -> np.ndarray:
    index = np.flatnonzero(usable)
    logs = np.log(samples.take(index))
    field, residual = np.zeros(samples.shape), np.zeros(samples.shape)
    for level, iterations in enumerate(schedule):
        # The scattered-data approximation of Lee et al. 1997, one axis at a time.
        bases = [_basis(length, 2**level) for length in samples.shape]
        spread = [(basis**3 / (basis**2).sum(axis=1, keepdims=True)).T for basis in bases]
        weight = _along_each_axis([(basis**2).T for basis in bases], usable.astype(np.float64))
        weight[weight == 0] = np.inf
        for _ in range(iterations):
            corrected = logs - field.take(index)
            residual.ravel()[index] = corrected - _sharpened(corrected)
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
