"""The faults and the harmless changes that `benchmarks.findings` adds to real scans.

Each fault has several unlike forms: the k-space simulator's, TorchIO's, and plain edits of the image.
A form takes a scan and a strength. At strength 1, anyone would exclude the scan.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torchio as tio
from nibabel.affines import from_matvec
from scipy import ndimage, special

from benchmarks.motion_scans import jerky_motion, transformed
from bidsqc.anat.artifacts import simulator as scanner
from bidsqc.anat.artifacts.scene import THICK
from bidsqc.core import grids
from bidsqc.core.volume import Volume
from training.artifacts import blur, dead_coil, lose_slices, zipper

FLOOR = 0.02  # the noise that the simulator adds last


@dataclass(frozen=True, eq=False)
class Source:
    """An unspoilt scan in RAS order, and its brain."""

    image: Volume
    brain: np.ndarray

    @functools.cached_property
    def signal(self) -> scanner.Signal:
        return scanner.excite(self.image, self.brain)

    @property
    def data(self) -> np.ndarray:
        return self.image.data

    @property
    def level(self) -> float:
        return self.signal.level

    @property
    def in_plane(self) -> np.ndarray:
        """1 for each axis, but 0 across thick slices."""
        return (self.image.spacing < THICK * self.image.spacing.min()).astype(float)

    def edited(self, data: np.ndarray) -> Volume:
        return self.image.with_data(data.astype(np.float32))

    def distance(self, point: np.ndarray) -> np.ndarray:
        return np.sqrt(sum(each**2 for each in self.signal.positions(point)))

    def planes(self, axis: int, at_mm: float, length_mm: float) -> tuple[slice, ...]:
        size = self.image.spacing[axis]
        first = round((self.signal.centre[axis] + at_mm) / size)
        return (slice(None),) * axis + (slice(first, first + max(round(length_mm / size), 1)),)

    def random(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal(self.data.shape, np.float32)


Form = Callable[[Source, float], Volume]


def _scanned(fault: Callable[[scanner.Signal, float], scanner.Signal]) -> Form:
    return lambda s, k: scanner.reconstruct(fault(s.signal, k), FLOOR)


def _torchio(make: Callable[[Source, float], tio.Transform]) -> Form:
    def form(s: Source, k: float) -> Volume:
        torch.manual_seed(0)
        return s.edited(transformed(s.image, make(s, k)).data)

    return form


def _motion(s: Source, k: float) -> tio.Transform:
    poses = np.array([[1, -0.4, 0.6], [-0.7, 0.8, -1], [0.5, -1, 0.3], [-1, 0.3, 0.8]])
    times = np.array([0.3, 0.44, 0.57, 0.7])
    return tio.Motion(6 * k * poses, 5 * k * poses[::-1].copy(), times, image_interpolation="linear")


def _nodding(s: Source, k: float) -> Volume:
    """The head is in another pose for a third of the lines of k-space, in short runs."""
    turned = ndimage.rotate(s.data, 5 * k, axes=(0, 1), reshape=False, order=1)
    moved = np.roll(turned, round(4 * k / s.image.spacing[1]), 1)
    runs = np.random.default_rng(4).random(s.data.shape[1] // 4 + 1).repeat(4)[: s.data.shape[1]] < 0.35
    change = np.fft.fft(moved - s.data, axis=1) * runs[:, None]
    return s.edited(np.abs(s.data + np.fft.ifft(change, axis=1)))


def _odd_lines(s: Source, k: float) -> Volume:
    """Every other line of k-space has the wrong phase."""
    phases = np.exp(0.8j * k * (np.arange(s.data.shape[1]) % 2)).astype(np.complex64)
    return s.edited(np.abs(np.fft.ifft(np.fft.fft(s.data, axis=1) * phases[:, None], axis=1)))


def _rolled(s: Source, k: float) -> Volume:
    """The field of view is large enough, but off centre."""
    shift = grids.bounding_box(s.brain)[1].start + round((35 * k - 5) / s.image.spacing[1])
    return s.edited(np.roll(s.data, -shift, 1))


def _folded(s: Source, k: float, axis: int, padded: bool) -> Volume:
    """What lies outside a smaller field of view is added to its other side."""
    extent, size = grids.bounding_box(s.brain)[axis], s.data.shape[axis]
    inset = round((22 * k - 8) / s.image.spacing[axis])
    start, stop = max(extent.start + inset, 0), min(extent.stop - inset, size)
    data = np.moveaxis(s.data, axis, 0)
    kept = data[start:stop].copy()
    kept[len(kept) - start :] += data[:start]
    kept[: size - stop] += data[stop:]
    if padded:
        return s.edited(np.moveaxis(np.pad(kept, [(start, size - stop), (0, 0), (0, 0)]), 0, axis))
    return Volume(
        np.moveaxis(kept, 0, axis), s.image.affine @ from_matvec(np.eye(3), start * np.eye(3)[axis])
    )


def _face_on_occiput(s: Source, k: float) -> Volume:
    """The front of the image is laid over its back, and also stays where it was."""
    extent, size = grids.bounding_box(s.brain)[1], s.data.shape[1]
    length = extent.start + size - extent.stop + round(25 * k / s.image.spacing[1])
    data = s.data.copy()
    data[:, :length] += s.data[:, -length:]
    return s.edited(data)


def _in_planes(s: Source, planes: tuple[slice, ...], change: Callable[[np.ndarray], np.ndarray]) -> Volume:
    data = s.data.copy()
    data[planes] = change(data[planes])
    return s.edited(data)


def _dashes(s: Source, k: float) -> Volume:
    dashes = (np.arange(s.data.shape[0]) // 2 % 2).astype(np.float32)[:, None, None]
    return _in_planes(s, s.planes(1, -20, 2), lambda planes: planes + k * s.level * dashes)


def _static(s: Source, k: float) -> Volume:
    planes = s.planes(0, -2, 4)
    return _in_planes(s, planes, lambda each: np.abs(each + 0.6 * k * s.level * s.random()[planes]))


def _waves(s: Source, k: float, cycles: tuple[float, float], coherent: bool) -> Volume:
    x, y, z = s.signal.positions(s.signal.centre)
    phase = 0 if coherent else np.random.default_rng(3).uniform(0, 7, z.shape)
    return s.edited(
        np.abs(s.data + 0.3 * k * s.level * np.sin(2 * np.pi * (cycles[0] * x + cycles[1] * y) + phase))
    )


def _ball(s: Source, k: float, direction: tuple[int, int, int], beyond_mm: float, edge_mm: float) -> Volume:
    distance = s.distance(s.signal.surface(direction, beyond_mm))
    return s.edited(s.data * np.clip((distance - 30 * k) / edge_mm + 0.5, 0, 1))


def _fading_ball(s: Source, k: float) -> Volume:
    distance = s.distance(s.signal.surface((1, -1, 1), -22))
    return s.edited(s.data * (1 - np.exp(-np.square(distance / (26 * k)))))


def _ramp(s: Source, k: float, axis: int, width_mm: float) -> Volume:
    position = s.signal.positions(s.signal.centre)[axis]
    return s.edited(s.data * (1 - (1 - 0.15**k) * special.expit(-(position + 20) / width_mm)))


def _ceiling(s: Source, k: float) -> float:
    return float(np.quantile(s.data[s.brain][::7], 1 - 0.35 * k))


def _clipped(s: Source, k: float) -> np.ndarray:
    return np.minimum(s.data, np.float32(_ceiling(s, k)))


def _clipped_and_corrected(s: Source, k: float) -> Volume:
    """Bias correction multiplies the clipped image by a smooth field."""
    x, y, z = (each / 90 for each in s.signal.positions(s.signal.centre))
    return s.edited(_clipped(s, k) * np.exp(0.1 * x) * np.exp(-0.2 * y**2) * np.exp(0.1 * z))


def _interpolated(s: Source, k: float) -> Volume:
    """The converter fills a gap from the slices on either side."""
    lost = s.planes(2, 8, 8 * k)
    shares = np.linspace(0, 1, lost[2].stop - lost[2].start + 2)[1:-1]
    before, after = s.data[..., lost[2].start - 1, None], s.data[..., lost[2].stop, None]
    return _in_planes(s, lost, lambda _: before + shares * (after - before))


def _every_other(s: Source, k: float) -> Volume:
    (*whole, planes) = s.planes(2, -15, 30 * k)
    return _in_planes(s, (*whole, slice(planes.start, planes.stop, 2)), lambda each: 0.3 * each)


# By fault: its flag, and its forms.
FAULTS: dict[str, tuple[str, dict[str, Form]]] = {
    "noise": (
        "noisy",
        {
            "scanner": lambda s, k: scanner.reconstruct(s.signal, 0.2 * k),
            "torchio": _torchio(lambda s, k: tio.Noise(0, 0.25 * k * s.level, seed=0)),
            "brain only": lambda s, k: s.edited(np.abs(s.data + 0.2 * k * s.level * s.random() * s.brain)),
        },
    ),
    "blur": (
        "blurred",
        {
            "scanner": lambda s, k: scanner.reconstruct(
                blur(s.signal, 5 * k, np.flatnonzero(s.in_plane)), FLOOR
            ),
            "gaussian": lambda s, k: s.edited(ndimage.gaussian_filter(s.data, 2 * k / s.image.spacing)),
            "truncated": lambda s, k: scanner.reconstruct(
                blur(s.signal, (5 + s.image.spacing[0]) * k, np.flatnonzero(s.in_plane), truncated=True),
                FLOOR,
            ),
            "one axis": lambda s, k: s.edited(
                ndimage.uniform_filter1d(s.data, round(9 * k / s.image.spacing[1]), 1)
            ),
        },
    ),
    "motion": (
        "motion",
        {
            "torchio": _torchio(_motion),
            "shifts": lambda s, k: jerky_motion(s.image, 5 * k, np.random.default_rng(2)),
            "nods": _nodding,
        },
    ),
    "ghost": (
        "ghosting",
        {
            "scanner": _scanned(lambda signal, k: scanner.ghost(signal, 1, 0.2 * k, period=5.3)),
            "torchio": _torchio(lambda s, k: tio.Ghosting(4, 0, min(0.8 * k, 1), 0.02)),
            "phase": _odd_lines,
            "half": lambda s, k: s.edited(s.data + 0.35 * k * np.roll(s.data, s.data.shape[1] // 2, 1)),
            "rolled": lambda s, k: s.edited(s.data + 0.35 * k * np.roll(s.data, s.data.shape[0] // 4, 0)),
        },
    ),
    "wrap-around": (
        "wrap_around",
        {
            "scanner": _scanned(lambda signal, k: scanner.wrap(signal, 1, 1.15 - 0.25 * k, -8)),
            "sideways": lambda s, k: _folded(s, k, 0, padded=False),
            "padded": lambda s, k: _folded(s, k, 1, padded=True),
            "rolled": _rolled,
            "laid over": _face_on_occiput,
        },
    ),
    "zipper": (
        "stripes",
        {
            "scanner": _scanned(lambda signal, k: zipper(signal, 1, 0.7 * k)),
            "dashes": _dashes,
            "static": _static,
            "bright": lambda s, k: _in_planes(s, s.planes(0, 25, 2), lambda each: each + 0.8 * k * s.level),
        },
    ),
    "herringbone": (
        "stripes",
        {
            "scanner": _scanned(lambda signal, k: scanner.spike(signal, 0.3 * k, (0.11, 0.17, 0.05))),
            "torchio": _torchio(lambda s, k: tio.Spike(np.array([[0.62, 0.43, 0.55]]), k)),
            "wide": lambda s, k: _waves(s, k, (0.0, 0.06), coherent=True),
            "along an axis": lambda s, k: _waves(s, k, (0.125, 0.0), coherent=True),
            "by slice": lambda s, k: _waves(s, k, (0.2, -0.13), coherent=False),
        },
    ),
    "dead coil": (
        "shading",
        {
            "scanner": _scanned(
                lambda signal, k: dead_coil(signal, 1 - 0.05**k, signal.surface((1, -1, 0), 10))
            ),
            "one side": lambda s, k: _ramp(s, k, 0, 12),
            "abrupt": lambda s, k: _ramp(s, k, 0, 1.5),
            "back": lambda s, k: _ramp(s, k, 1, 20),
        },
    ),
    "void": (
        "signal_void",
        {
            "scanner": _scanned(
                lambda signal, k: scanner.void(signal, 35 * k, signal.surface((0, 2, -1), -5))
            ),
            "inside": lambda s, k: _ball(s, k, (-1, 0, 1), -32, 0.5),
            "gaussian": _fading_ball,
            "soft": lambda s, k: _ball(s, k, (1, 2, 0), -8, 16),
        },
    ),
    "clipping": (
        "clipped",
        {
            "scanner": lambda s, k: scanner.reconstruct(s.signal, FLOOR, _ceiling(s, k) / s.level),
            "8 bits": lambda s, k: s.edited(np.rint(np.clip(s.data * 255 / _ceiling(s, k), 0, 255))),
            "overflow": lambda s, k: s.edited(np.rint(s.data * 4096 / _ceiling(s, k)) % 4096),
            "then noise": lambda s, k: s.edited(np.abs(_clipped(s, k) + FLOOR * s.level * s.random())),
            "then resampled": lambda s, k: s.edited(
                ndimage.uniform_filter(_clipped(s, k), 1 + s.in_plane.astype(int))
            ),
            "then corrected": _clipped_and_corrected,
        },
    ),
    "lost slices": (
        "lost_slices",
        {
            "deleted": lambda s, k: s.edited(np.delete(s.data, s.planes(2, 8, 12 * k)[2], 2)),
            "blank": lambda s, k: _in_planes(s, s.planes(2, 5, 10 * k), np.zeros_like),
            "scanner": _scanned(lambda signal, k: lose_slices(signal, 2, 12 * k, 0.2, -25)),
            "every other": _every_other,
            "interpolated": _interpolated,
        },
    ),
}


def _shaded(s: Source) -> Volume:
    """1.7 times as bright at the scalp as in the centre."""
    radii = [
        (each.stop - each.start) / 2 * size + 12
        for each, size in zip(grids.bounding_box(s.brain), s.image.spacing, strict=True)
    ]
    squares = sum(
        (each / radius) ** 2 for each, radius in zip(s.signal.positions(s.signal.centre), radii, strict=True)
    )
    return s.edited(s.data * (1 + 0.7 * np.minimum(squares, 1.3)))


def _from_brain(s: Source) -> np.ndarray:
    return grids.distance_mm(s.brain, s.image.spacing, s.data.shape)


def _brighter_fat(s: Source) -> Volume:
    return s.edited(s.data + np.maximum(s.data - 0.6 * s.level, 0) * (_from_brain(s) > 5) * 1.5)


def _defaced(s: Source) -> Volume:
    _, y, z = s.signal.positions(s.signal.centre)
    return s.edited(s.data * ~((y - z > 75) & (z < 0) & (_from_brain(s) > 6)))


def _eight_bits(s: Source) -> Volume:
    return s.edited(np.rint(np.clip(s.data * 255 / np.quantile(s.data[::2, ::2], 0.999), 0, 255)))


HARMLESS: dict[str, Callable[[Source], Volume]] = {
    "shading": _shaded,
    "brighter fat": _brighter_fat,
    "8 bits": _eight_bits,
    "defacing": _defaced,
    "stripping": lambda s: s.edited(s.data * s.brain),
}


def _painted(s: Source, region: np.ndarray, value: float) -> Volume:
    share = ndimage.uniform_filter((region & s.brain).astype(np.float32), grids.steps(s.image.spacing, 2.0))
    return s.edited(s.data * (1 - share) + share * np.abs(value + FLOOR * s.level * s.random()))


def _fluid(s: Source, suffix: str) -> float:
    central = s.data[s.brain & (s.distance(s.signal.centre + np.array([0, 0, 12])) < 30)]
    return float(np.quantile(central, 0.97 if suffix == "T2w" else 0.03))


def _ventricles(s: Source, suffix: str) -> Volume:
    x, y, z = s.signal.positions(s.signal.centre + np.array([0, 0, 16]))
    return _painted(s, ((np.abs(x) - 15) / 14) ** 2 + (y / 45) ** 2 + (z / 15) ** 2 < 1, _fluid(s, suffix))


def _mass(s: Source, value: float) -> Volume:
    return _painted(s, s.distance(s.signal.surface((1, 1, 1), -25)) < 23, value)


DISEASES: dict[str, Callable[[Source, str], Volume]] = {
    "large ventricles": _ventricles,
    "cyst": lambda s, suffix: _mass(s, _fluid(s, suffix)),
    "tumour": lambda s, suffix: _mass(s, s.level * (0.45 if suffix == "T1w" else 1.6)),
}
