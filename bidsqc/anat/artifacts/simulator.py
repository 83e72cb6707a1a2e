"""Faults added to a real scan as a scanner adds them: to the complex signal, with the noise last.

    signal = excite(image, brain)
    spoilt = reconstruct(ghost(signal, axis=1, strength=0.3), noise=0.03)

Amplitudes are shares of the signal's `level`, the brain's upper quartile. Positions are in grid
millimetres. The scan's own noise cannot be taken out, so it goes through each fault with the head.
These are the demo's faults; `training.artifacts` has the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec
from scipy import fft, ndimage

from bidsqc.core import grids
from bidsqc.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Signal:
    """What the receiver would see without noise, in image space."""

    values: np.ndarray  # complex64
    affine: np.ndarray
    brain: np.ndarray
    level: float

    @property
    def spacing(self) -> np.ndarray:
        return Volume(self.values, self.affine).spacing

    @property
    def centre(self) -> np.ndarray:
        """The middle of the brain's bounding box."""
        return (
            np.array([(each.start + each.stop) / 2 for each in grids.bounding_box(self.brain)]) * self.spacing
        )

    def positions(self, origin: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each axis's millimetres from a point, ready to broadcast."""
        lines = zip(self.values.shape, self.spacing, origin, strict=True)
        return np.ix_(*(((np.arange(n) + 0.5) * size - at).astype(np.float32) for n, size, at in lines))

    def surface(self, direction: Sequence[float], beyond_mm: float = 0.0) -> np.ndarray:
        """The point that lies this far outside the brain, going from its centre in a direction."""
        unit = np.array(direction) / np.linalg.norm(direction)
        ray = self.centre + np.arange(150)[:, None] * unit
        inside = ndimage.map_coordinates(self.brain, (ray / self.spacing - 0.5).T, order=0)
        return ray[np.flatnonzero(inside).max()] + beyond_mm * unit


def excite(image: Volume, brain: np.ndarray) -> Signal:
    """The signal of a magnitude image, under a smooth phase as imperfect shimming leaves it."""
    signal = Signal(image.data, image.affine, brain, float(np.quantile(image.data[brain][::7], 0.75)))
    x, y, z = (np.exp(1j * (each / 150 + (each / 130) ** 2)) for each in signal.positions(signal.centre))
    return replace(signal, values=(image.data * (x * y).astype(np.complex64) * z.astype(np.complex64)))


def reconstruct(signal: Signal, noise: float = 0.0, ceiling: float = np.inf, seed: int = 0) -> Volume:
    """The magnitude image, with thermal noise of this SD in each channel, saturating at `ceiling`."""
    values = signal.values
    if noise:
        values = values + np.float32(noise * signal.level) * white_noise(values.shape, seed)
    return Volume(np.minimum(np.abs(values), np.float32(ceiling * signal.level)), signal.affine)


def white_noise(shape: Sequence[int], seed: int) -> np.ndarray:
    """Complex, with an SD of 1 in each channel."""
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def along_axis(line: np.ndarray, axis: int) -> np.ndarray:
    """One value for each plane along an axis, ready to broadcast."""
    return line.reshape([-1 if each == axis else 1 for each in range(3)])


def weighted_lines(signal: Signal, axis: int, weights: np.ndarray) -> Signal:
    """Each line of k-space along an axis, times its weight."""
    k_space = fft.fft(signal.values, axis=axis)
    k_space *= along_axis(weights.astype(np.complex64), axis)
    return replace(signal, values=fft.ifft(k_space, axis=axis, overwrite_x=True))


def ghost(signal: Signal, axis: int, strength: float, period: float = 2.0) -> Signal:
    """The signal pulsates every `period` lines, which throws copies by 1 / period of the field of view."""
    lines = np.rint(fft.fftfreq(signal.values.shape[axis]) * signal.values.shape[axis])
    depth = strength if period == 2 else 2 * strength  # at half the field of view, two copies coincide
    return weighted_lines(signal, axis, 1 + depth * np.cos(2 * np.pi * lines / period))


def wrap(signal: Signal, axis: int, kept: float, off_centre_mm: float = 0.0) -> Signal:
    """Lines of k-space too far apart: the field of view is `kept` times the brain's length, and folds."""
    extent = grids.bounding_box(signal.brain)[axis]
    size = round(kept * (extent.stop - extent.start))
    start = round((signal.centre[axis] + off_centre_mm) / signal.spacing[axis] - size / 2)
    source = np.moveaxis(signal.values, axis, 0)
    folded = np.zeros((size, *source.shape[1:]), np.complex64)
    for index, plane in enumerate(source):
        folded[(index - start) % size] += plane
    brain = signal.brain.take(np.arange(start, start + size), axis, mode="clip")
    affine = signal.affine @ from_matvec(np.eye(3), start * np.eye(3)[axis])
    return Signal(np.moveaxis(folded, 0, axis), affine, brain, signal.level)


def spike(signal: Signal, amplitude: float, cycles_per_mm: Sequence[float]) -> Signal:
    """One wrong sample in k-space, which is a plane wave in the image: herringbone."""
    phases = zip(cycles_per_mm, signal.positions(signal.centre), strict=True)
    x, y, z = (np.exp(2j * np.pi * k * at).astype(np.complex64) for k, at in phases)
    return replace(signal, values=signal.values + np.float32(amplitude * signal.level) * x * y * z)


def void(signal: Signal, radius_mm: float, centre: np.ndarray) -> Signal:
    """Metal's field falls with the cube of distance. It dephases voxels, and piles signal up at the rim."""
    x, y, z = signal.positions(centre)
    distance = np.sqrt(x**2 + y**2 + z**2) / np.float32(radius_mm) + np.float32(0.05)
    dipole = 0.8 + 0.4 * (z / np.float32(radius_mm) / distance) ** 2  # longer along the main field
    kept = np.exp(-0.7 * (dipole / distance) ** 8)  # the field's gradient goes with the fourth power
    rim = 0.6 * np.exp(-(((distance - 1.25) / 0.1) ** 2)) * (y > 0)
    return replace(signal, values=signal.values * (kept + rim).astype(np.float32))
