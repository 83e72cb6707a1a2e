"""The part of `bidsqc.anat.artifacts.simulator` that the demo does not need: more faults and contrasts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import fft

from bidsqc.anat.artifacts.simulator import (
    Signal,
    along_axis,
    excite,
    reconstruct,
    weighted_lines,
    white_noise,
)
from bidsqc.core.volume import Volume

FWHM_PER_SIGMA = 2.355
# CSF, grey matter, white matter, and what scales the rest of the head.
CONTRASTS = {
    "T2w": (2.3, 1.0, 0.68, 0.8),
    "FLAIR": (0.15, 1.0, 0.76, 0.7),
    "PDw": (1.05, 1.0, 0.8, 0.9),
}


def blur(signal: Signal, fwhm_mm: float, axes: Sequence[int] = (0, 1, 2), truncated: bool = False) -> Signal:
    """The edge of k-space decays, as in a long echo train, or is `truncated`, which also rings."""
    for axis in axes:
        k = fft.fftfreq(signal.values.shape[axis], signal.spacing[axis])
        gaussian = np.exp(-2 * (np.pi * k * fwhm_mm / FWHM_PER_SIGMA) ** 2)
        signal = weighted_lines(signal, axis, np.abs(k) < 0.6 / fwhm_mm if truncated else gaussian)
    return signal


def zipper(signal: Signal, axis: int, amplitude: float, off_centre_mm: float = 15.0, seed: int = 0) -> Signal:
    """A radio tone, with a new phase in every line: noise in the planes of one readout frequency."""
    offsets = signal.positions(signal.centre + off_centre_mm)[axis] / signal.spacing[axis]
    shape = [1 if each == axis else n for each, n in enumerate(signal.values.shape)]
    profile = amplitude * signal.level * np.exp(-((offsets / 1.5) ** 2))
    return replace(signal, values=signal.values + profile.astype(np.float32) * white_noise(shape, seed))


def dead_coil(signal: Signal, loss: float, element: np.ndarray, reach_mm: float = 60.0) -> Signal:
    """An element of the array is silent, and with it this share of the signal right beneath it."""
    x, y, z = (np.exp(-0.5 * (each / reach_mm) ** 2) for each in signal.positions(element))
    return replace(signal, values=signal.values * (1 - np.float32(loss) * x * y * z))


def lose_slices(
    signal: Signal, axis: int, length_mm: float, gain: float | None, at_mm: float = 12.0
) -> Signal:
    """Slices from `at_mm` past the centre are dimmed to `gain` or, with None, left out of the stack."""
    first = round((signal.centre[axis] + at_mm) / signal.spacing[axis])
    lost = np.arange(first, first + max(round(length_mm / signal.spacing[axis]), 1))
    if gain is None:
        return replace(
            signal, values=np.delete(signal.values, lost, axis), brain=np.delete(signal.brain, lost, axis)
        )
    gains = np.ones(signal.values.shape[axis], np.float32)
    gains[lost] = gain
    return replace(signal, values=signal.values * along_axis(gains, axis))


def with_contrast(t1w: Volume, tissues: np.ndarray, suffix: str, noise: float = 0.03) -> Volume:
    """A T1w head redrawn in another contrast. `tissues` labels its CSF, GM and WM as 1, 2 and 3."""
    brain = tissues > 0
    # Intensities between the tissues' own are partial volumes, and stay so.
    knots = [np.median(t1w.data[tissues == label]) for label in (1, 2, 3)]
    *levels, rest = CONTRASTS[suffix]
    data = t1w.data * np.float32(rest / knots[2])
    data[brain] = np.interp(t1w.data[brain], knots, levels)
    return reconstruct(excite(t1w.with_data(1000 * data), brain), noise)
