"""Interference: herringbone from a spike in k-space, and zipper lines from a radio tone."""

import numpy as np
from scipy import fft, ndimage

from bidsqc.anat.artifacts.scene import FAMILY, PLANES, SOURCE, Scene, row_quantiles
from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric, graded

HERRINGBONE = Metric(
    "herringbone_ratio",
    "The amplitude of regular stripes across the brain, over its intensity",
    FAMILY,
    SOURCE,
    better="lower",
    note="It sums the isolated peaks of the slices' spectra. Stripes over 21 mm apart are seen only "
    "when strong, and those over 45 mm apart not at all.",
    grading=Grading("stripes", clean=0.01, mild=0.03, moderate=0.055, severe=0.09),
)
ZIPPER = Metric(
    "zipper_ratio",
    "The amplitude of a line of interference through the brain, over its intensity",
    FAMILY,
    SOURCE,
    better="lower",
    grading=Grading("stripes", clean=0.05, mild=0.11, moderate=0.15, severe=0.2),
)

SLICES, ZIPPER_SLICES = 16, 24
WIDE_MM, WIDEST_MM = 21.0, 45.0
WIDE_ANATOMY = 0.18  # the amplitude that ventricles and white matter can have between those periods
PEAK_BINS = 7
PEAK_OVER_GROUND = 4.0
ZIPPER_REACH_MM = 24.0  # a band up to this wide stands out from its surroundings
MIN_PLANE_MM2 = 3000.0
TRACE = 0.1  # of interference, in a plane that differs from its neighbours for that reason
FISSURE_MM = 8.0


def herringbone(scene: Scene) -> Measurement:
    # A plane wave is a wave in nearly every slice. In a 2D acquisition, each slice has a k-space of its own.
    views = [(axis, SLICES) for axis in range(3)] if scene.slice_axis is None else [(scene.slice_axis, 100)]
    amplitude, period_mm = max(_waves(scene, axis, count) for axis, count in views)
    seen = f"regular stripes {period_mm:.1f} mm apart cross the brain at {amplitude:.0%} of its intensity"
    return graded(HERRINGBONE, amplitude, f"{seen}, as from a spike in k-space (herringbone)")


def _waves(scene: Scene, axis: int, count: int) -> tuple[float, float]:
    """The joint amplitude of the peaks in the slices' mean spectrum, and the strongest one's period."""
    values, inner = scene.slices(axis, count, scene.inner)
    pixel = np.delete(scene.spacing, axis)
    window = ndimage.uniform_filter(
        inner.astype(np.float32), (1, *(16 / pixel).astype(int) + 1), mode="constant"
    )
    window = np.maximum(2 * window - 1, 0)
    weights = window.sum(axis=(1, 2), keepdims=True)
    if not weights.any():
        return 0.0, 0.0
    values -= (values * window).sum(axis=(1, 2), keepdims=True) / np.maximum(weights, 1)
    shape = [fft.next_fast_len(n) for n in values.shape[1:]]
    spectra = fft.fft2(values * window, shape)
    # By Parseval's theorem, this sums to the image's variance: half the squared amplitude of a wave.
    power = (spectra.real**2 + spectra.imag**2).sum(axis=0) / (np.prod(shape) * np.square(window).sum())
    # A straight edge, such as the midline, is a ridge. A peak falls away along both axes.
    shifts = range(1 - PEAK_BINS, PEAK_BINS)
    lines = np.array([[np.roll(power, shift, each) for shift in shifts] for each in (0, 1)], np.float32)
    over_medians = ((lines < power / PEAK_OVER_GROUND).sum(axis=1, dtype=np.int8) >= PEAK_BINS).all(axis=0)
    k = np.hypot(*np.ix_(*map(fft.fftfreq, shape, pixel)))
    peaks = ndimage.maximum_filter(over_medians & (k > 1 / WIDEST_MM), 3, mode="wrap") & (k > 0.5 / WIDEST_MM)
    excess = np.zeros(power.shape)
    excess[peaks] = power[peaks] - np.median(lines[:, :, peaks], axis=1).max(axis=0)
    wide = k < 1 / WIDE_MM
    excess[wide] *= max(1 - WIDE_ANATOMY**2 / max(2 * excess[wide].sum(), 1e-9), 0)
    if excess.sum() <= 0:
        return 0.0, 0.0
    return float(np.sqrt(2 * excess.sum())), float(1 / k.flat[excess.argmax()])


def zipper_line(scene: Scene, profiles: list[np.ndarray]) -> Measurement:
    """From the `interference` along each axis."""
    axis = int(np.argmax([each.max() for each in profiles]))
    amplitude = float(profiles[axis].max())
    place = scene.place(scene.in_planes(axis, np.array([profiles[axis].argmax()])))
    seen = f"a {PLANES[axis]} line of interference (zipper) crosses {place.words}"
    return graded(ZIPPER, amplitude, f"{seen} at {amplitude:.0%} of the brain's intensity", place.world_mm)


def interference(scene: Scene) -> list[np.ndarray]:
    """Along each axis, how much rougher or brighter each plane is than those around it, across the head."""
    weights = scene.inner / np.maximum(scene.gain, 1)
    sections = [scene.slices(normal, ZIPPER_SLICES, weights) for normal in range(3)]
    found = []
    for axis in range(3):
        others = [along for along in scene.fine_axes if along != axis]
        rough = np.max(
            [_roughness(scene, axis, along, *sections[3 - axis - along]) for along in others], axis=0
        )
        found.append(_standing_out(scene, axis, rough))
    return found


def _standing_out(scene: Scene, axis: int, rough: np.ndarray) -> np.ndarray:
    """Each plane's excess of roughness or of brightness, whichever is larger."""
    planes, size = scene.planes[axis], scene.spacing[axis]
    reach = 2 * int(ZIPPER_REACH_MM / size) + 1
    crossing = planes.inner.sum(axis=(1, 2)) * 9 > MIN_PLANE_MM2
    usual = rough.copy()
    usual[crossing] = ndimage.median_filter(rough[crossing], reach, mode="nearest")
    # The fissure between the hemispheres is a rough plane of the anatomy's own.
    middle = np.average(np.arange(len(rough)), weights=(planes.depth > 0).sum(axis=(1, 2)))
    fissure = (axis == 0) & (np.abs(np.arange(len(rough)) - middle) * size < FISSURE_MM)
    excess = np.sqrt(np.maximum(rough**2 - (np.where(fissure, 2.2, 1.4) * usual) ** 2, 0))
    if axis == scene.slice_axis:
        return excess * crossing
    # A steady tone draws a plain bright line. Unlike bright fluid at the midline, it does so everywhere.
    values = planes.values[:, ::2, ::2].reshape(len(planes.values), -1)
    near = planes.depth[:, ::2, ::2].reshape(values.shape) > -24
    gap = max(round(4 / size), 2)
    shares = np.where(fissure, 0.15, 0.45)
    over_each_side = (values - np.roll(values, way * gap, axis=0) for way in (1, -1))
    bright = np.minimum(*(row_quantiles(each, near & (values > 0), shares) for each in over_each_side))
    return np.maximum(excess, bright) * crossing


def _roughness(scene: Scene, axis: int, along: int, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each plane across `axis`, the SD that its brain's steps from voxel to voxel `along` stand for.

    `values` and `weights` are slices that contain both axes.
    """
    if axis > along:
        values, weights = values.swapaxes(1, 2), weights.swapaxes(1, 2)
    step = max(round(1.5 / scene.spacing[along]), 1)
    best, counts = np.zeros(values.shape[1]), np.maximum((weights > 0).sum(axis=(0, 2)), 200)
    for gap in {1, step}:
        steps = np.abs(values[..., gap:] - values[..., :-gap])
        best = np.maximum(best, np.einsum("ijk,ijk->j", steps, weights[..., gap:]) / counts)
    profile = np.zeros(scene.image.data.shape[axis])
    profile[scene.brain_box[axis]] = best / 1.128  # the mean size of a difference of two unit Gaussians
    return profile
