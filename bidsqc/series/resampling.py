"""Sinc interpolation of a whole volume, as three passes of matrix products.

Linear interpolation smooths a volume by an amount that depends on how far it is moved, which would raise the
temporal SNR of those who move. Sinc interpolation keeps the noise as it is.
"""

import functools
from collections.abc import Sequence

import numpy as np

Lines = Sequence[np.ndarray]  # a grid, as the indices along each axis


def resample(
    volume: np.ndarray, matrix: np.ndarray, lines: Lines, blur: Sequence[float] = (0, 0, 0)
) -> np.ndarray:
    """The volume at `matrix @ index` for each index of a grid, mirrored beyond its edges.

    `matrix` is a 4 x 4 affine that turns by well under 90 degrees. `blur` is a Gaussian's SD, in voxels.
    """
    # The affine is a product of three that each change one coordinate: rest = first @ second @ third.
    rest = matrix.copy()
    places = [np.arange(size, dtype=np.float32) for size in volume.shape]
    rows = []
    for axis in (2, 1, 0):
        factor = np.eye(4)
        factor[axis] = rest[axis]
        rest = rest @ np.linalg.inv(factor)
        rows.append(factor[axis])
    for axis, row in enumerate(reversed(rows)):
        # The leading axis is resampled and goes last, so three passes restore the order.
        second, third = (axis + 1) % 3, (axis + 2) % 3
        shifts = row[second] * places[second], row[third] * places[third]
        volume = _along_first(volume, row[axis] * lines[axis] + row[3], shifts, blur[axis])
        places[axis] = lines[axis]
    return volume


def _along_first(
    volume: np.ndarray, places: np.ndarray, shifts: tuple[np.ndarray, np.ndarray], blur: float
) -> np.ndarray:
    """Each line along the first axis at `places` plus its own shift, with that axis moved to the end.

    The shift of line (j, k) is `shifts[0][j] + shifts[1][k]`. A line is a sum of cosines, and cos w(x + s) is
    the real part of exp(iws) exp(iwx).
    """
    frequencies, analysis = _cosines(len(volume), float(blur))
    lines = volume.reshape(len(volume), -1).T
    waves = _phases(-(places + 0.5), frequencies)
    if shifts[0].any() or shifts[1].any():
        terms = _phases(shifts[0], frequencies)[:, None] * _phases(shifts[1], frequencies)
        terms *= (lines @ analysis.T).reshape(terms.shape)
        # Seen as pairs of real numbers, a and b have the dot product Re(a conj(b)).
        result = terms.view(np.float32).reshape(len(lines), -1) @ waves.view(np.float32).T
    else:  # one matrix serves all lines
        result = lines @ (waves.real @ analysis).T
    return result.reshape(*volume.shape[1:], -1)


def _phases(places: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """exp(iwx), as places by frequencies. NumPy's complex `exp` is many times slower."""
    angles = places.astype(np.float32)[:, None] * frequencies
    phases = np.empty(angles.shape, np.complex64)
    phases.real, phases.imag = np.cos(angles), np.sin(angles)
    return phases


@functools.lru_cache(maxsize=32)
def _cosines(size: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies that outlast the blur, and the matrix that gives their amplitudes in a line."""
    frequencies = np.pi * np.arange(size) / size
    gains = np.exp(-0.5 * (frequencies * blur) ** 2)
    frequencies, gains = frequencies[gains > 0.005], gains[gains > 0.005]
    gains = gains * np.where(frequencies > 0, 2, 1) / size
    analysis = gains[:, None] * np.cos(np.outer(frequencies, np.arange(size) + 0.5))
    return frequencies.astype(np.float32), analysis.astype(np.float32)
