"""Finding a shifted copy of the head in the air around it."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from bidsqc.adult.grids import coarse_grid, neighbours, resize

ACROSS_MM = 4.0
MIN_SHIFT_MM = 20.0  # below this, the glow around the scalp resembles the scalp
MIN_RESEMBLANCE = 0.35
MIN_STRENGTH = 0.02


@dataclass(frozen=True)
class Ghost:
    axis: int
    shift: float  # as a share of the field of view
    strength: float  # its intensity relative to the head's
    resemblance: float  # the correlation between the edges in the air and those of the shifted head

    def of(self, mask: np.ndarray) -> np.ndarray:
        """Where the copy of a region falls."""
        return np.roll(mask, round(self.shift * mask.shape[self.axis]), axis=self.axis)


def find_ghost(image: np.ndarray, air: np.ndarray, spacing: np.ndarray) -> Ghost | None:
    """The likeliest copy, along any axis and by any shift, if it is clear enough to be one."""
    ghost = max(
        (_best_shift(image, air, spacing, axis) for axis in range(3)), key=lambda each: each.resemblance
    )
    return ghost if ghost.resemblance > MIN_RESEMBLANCE and ghost.strength > MIN_STRENGTH else None


def _best_shift(image: np.ndarray, air: np.ndarray, spacing: np.ndarray, axis: int) -> Ghost:
    shape, _ = coarse_grid(image.shape, spacing, ACROSS_MM)
    length = shape[axis] = image.shape[axis]
    image, air = resize(image, shape), resize(air, shape) > 0.99
    match, power, total = np.zeros(length), np.zeros(length), 0.0
    for across in {0, 1, 2} - {axis}:
        first, second = neighbours(across)
        edges, in_air = image[second] - image[first], air[second] & air[first]
        match += _correlate(edges * in_air, edges, axis)
        power += _correlate(in_air.astype(np.float32), edges**2, axis)
        total += np.square(edges[in_air]).sum(dtype=np.float64)
    shifts = np.arange(length)
    # A shift that brings little of the head into the air has nothing to show.
    telling = (np.minimum(shifts, length - shifts) * spacing[axis] >= MIN_SHIFT_MM) & (
        power > 0.05 * power.max()
    )
    if total == 0 or not telling.any():
        return Ghost(axis, 0.0, 0.0, 0.0)
    resemblance = match[telling] / np.sqrt(power[telling] * total)
    best = shifts[telling][resemblance.argmax()]
    return Ghost(axis, best / length, match[best] / power[best], resemblance.max())


def _correlate(fixed: np.ndarray, moved: np.ndarray, axis: int) -> np.ndarray:
    """The sum of `fixed * roll(moved, shift)` for every shift along an axis."""
    spectrum = fft.rfft(fixed, axis=axis) * fft.rfft(moved, axis=axis).conj()
    return fft.irfft(spectrum.sum(axis=tuple({0, 1, 2} - {axis}), dtype=np.complex128), fixed.shape[axis])
