"""The head where it does not belong: ghosts of it, and parts folded in from outside the field of view."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from bidsqc.anat.artifacts.scene import AXES, BLANK, FAMILY, SCALP_MM, SOURCE, TISSUE, Scene
from bidsqc.anat.formulas import mad
from bidsqc.core import grids
from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric, graded

GHOST = Metric(
    "ghost_ratio",
    "The intensity of shifted copies of the head, over the head's",
    FAMILY,
    SOURCE,
    better="lower",
    note="The root sum of squares of all copies along one axis. It needs no air.",
    grading=Grading("ghosting", clean=0.01, mild=0.04, moderate=0.075, severe=0.125),
)
WRAP = Metric(
    "wrap_ml",
    "The volume of brain that is folded to the other side of the image, or has other anatomy folded onto it",
    FAMILY,
    SOURCE,
    unit="ml",
    better="lower",
    note="A nose or neck that folds in without reaching the brain counts for nothing.",
    grading=Grading("wrap_around", clean=0.5, mild=2.0, moderate=5.0, severe=10.0),
)

MIN_SHIFT_MM = 14.0  # nearer than this, the scalp's layers resemble each other
CLEAR = 6.0  # robust SDs of the cepstrum
ALONE = 1.8  # times the cepstrum 5 to 10 mm to either side
SLABS = 5
MIN_ECHO = 0.012
AIR_MM = 24.0  # from the brain
PEAK_MM = 6.0
MIN_PEAK = 0.1
MIN_LIKENESS = 0.3
FULL_STRENGTH = 0.75  # a copy this bright is aliasing, not a ghost
WHOLE = 0.55  # the share of the head that a ghost copies at least
MIN_SEAM_MM2 = 1000.0
MIN_SEAM = 0.08
SEAM = 0.25  # how alike the two ends are, relative to neighbouring planes
STEEP_SEAM = 1.8  # times the change over as many planes beside it
DETAIL = 0.3  # of the scene's level
THINNEST_SCALP_MM = 10.0  # with the skull
EXIT_MM = 10.0
BRIGHTER = 1.2  # than the brain beside it


@dataclass(frozen=True)
class Echo:
    """Copies along one axis."""

    axis: int
    strength: float
    shift: int  # of the strongest, in voxels
    folded: np.ndarray | None = None  # the planes onto which it falls, if it is a fold and no ghost


def aliasing(scene: Scene) -> Measurement:
    echo = max((_echo(scene, axis) for axis in scene.fine_axes), key=lambda each: each.strength)
    folds = [(*_fold(scene, axis), axis) for axis in scene.fine_axes]
    if echo.folded is not None:
        region = scene.in_planes(echo.axis, echo.folded)
        folds.append((region.sum() * scene.voxel_ml, region, echo.axis))
        echo = Echo(echo.axis, 0.0, 0)
    volume, region, axis = max(folds, key=lambda each: each[0])
    place = scene.place(region)
    seen = (
        f"the head exceeds the field of view from {AXES[axis]}, "
        f"and wraps around over {volume:.0f} ml of the brain, in {place.words}"
    )
    return graded(WRAP, volume, seen, place.world_mm) | _ghost(scene, echo)


def _ghost(scene: Scene, echo: Echo) -> Measurement:
    shift_mm = echo.shift * scene.spacing[echo.axis]
    steps = round(shift_mm / scene.grid[1][echo.axis])
    copy = np.roll(scene.small, steps, echo.axis) + np.roll(scene.small, -steps, echo.axis)
    brain, visible = scene.depth > 4, copy * scene.relative
    place = scene.place(grids.largest_piece(brain & (visible >= np.quantile(visible[brain], 0.99))))
    seen = (
        f"a ghost of the head, {echo.strength:.0%} as bright and shifted by {shift_mm:.0f} mm "
        f"from {AXES[echo.axis]}, lies over {place.words}"
    )
    along = Measurement(details={"ghost_axis": echo.axis} if echo.strength else {})
    return graded(GHOST, echo.strength, seen, place.world_mm) | along


def _echo(scene: Scene, axis: int) -> Echo:
    planes = scene.planes[axis]
    # Differences between neighbouring lines leave out flat edges, such as those of defacing.
    corner, *beside = _corners(planes.values)
    edges = np.stack([each - corner for each in beside], axis=-1).reshape(len(corner), -1)
    air = (scene.depth < -AIR_MM) & ~_face_and_neck(*scene.standard)
    air = scene.fine(air, scene.across(axis), np.moveaxis(planes.values, 0, axis).shape)
    in_air = (_corners(np.moveaxis(air, axis, 0))[0] & (corner > BLANK)).repeat(2).reshape(edges.shape)
    spectra = fft.rfft(edges, axis=0)
    anywhere = _echo_in_spectra(edges, spectra, axis, scene.spacing[axis])
    outside = _echo_in_air(edges, spectra, in_air, axis, scene.spacing[axis])
    return outside if anywhere.folded is None and outside.strength > anywhere.strength else anywhere


def _corners(planes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of each two by two pixels in each plane: the first, and its neighbours along either axis."""
    even = planes[:, : planes.shape[1] // 2 * 2, : planes.shape[2] // 2 * 2].swapaxes(1, 2)
    return even[:, ::2, ::2], even[:, 1::2, ::2], even[:, ::2, 1::2]


def _echo_in_air(edges: np.ndarray, spectra: np.ndarray, air: np.ndarray, axis: int, size: float) -> Echo:
    """The edges in the air, regressed on the shifted head's.

    Errors of phase make copies of either sign, which cancel in the spectra. In the air all are bright.
    """
    length, outside = len(edges), edges * air
    total = np.square(outside).sum(dtype=np.float64)
    if not total:
        return Echo(axis, 0.0, 0)

    def correlated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return fft.irfft((fft.rfft(first, axis=0) * second.conj()).sum(axis=1), length)

    match = correlated(outside, spectra)
    power = correlated(air.astype(np.float32), fft.rfft(np.square(edges), axis=0))
    # A shift that brings little of the head into the air has nothing to show.
    power = np.maximum(power, 0.1 * power.max())
    likeness = match / np.sqrt(power * total)
    # A copy matches at one shift alone, whereas the scalp and its glow match over a range.
    width = max(round(PEAK_MM / size), 1)
    sharp = likeness - np.maximum(np.roll(likeness, width), np.roll(likeness, -width)) > MIN_PEAK
    shifts = np.minimum(np.arange(length), length - np.arange(length))
    tops = likeness == ndimage.maximum_filter1d(likeness, 2 * width + 1, mode="wrap")
    peaks = np.flatnonzero(tops & sharp & (shifts * size >= AIR_MM))
    # Where the air was blanked, a few edges are left in it, which match something by chance.
    samples = total**2 / np.square(np.square(outside)).sum(dtype=np.float64)
    if np.linalg.norm(likeness[peaks]) < max(MIN_LIKENESS, CLEAR / np.sqrt(samples)):
        return Echo(axis, 0.0, 0)
    strengths = match[peaks] / power[peaks]
    shift = int(shifts[peaks[strengths.argmax()]])
    strength = float(np.linalg.norm(strengths))
    alone = len(peaks) == 1 and strength > FULL_STRENGTH  # stripes match at many shifts
    return Echo(axis, strength, shift, _copied_part(edges, shift, strength) if alone else None)


def _echo_in_spectra(edges: np.ndarray, spectra: np.ndarray, axis: int, size: float) -> Echo:
    """A copy of strength a, shifted by s, multiplies each line's spectrum by 1 + a exp(-2 pi i k s).

    That is a ripple in the logarithm of the lines' mean power, and so a sharp peak in its cepstrum.
    """
    length = len(edges)
    power = spectra.real**2 + spectra.imag**2
    # A ghost is in every slab of the head. Twin structures, such as the ventricles, are in one.
    totals = power.sum(axis=0, dtype=np.float64).cumsum()
    power = np.add.reduceat(power, np.searchsorted(totals, totals[-1] * np.arange(SLABS) / SLABS), axis=1).T
    logs = np.log(np.maximum(power, 0.03 * ndimage.maximum_filter1d(power, 5)) + 1e-12) / 2
    ripple = logs - ndimage.gaussian_filter1d(logs, length * size / 40, mode="mirror")
    k = fft.rfftfreq(length, size)
    # The lowest frequencies are the head's outline, and the highest are noise.
    band = np.clip((k - 0.015) / 0.025, 0, 1) * np.clip((0.3 - k) / 0.15, 0, 1)
    lags = np.arange(0, length / 2 + 0.01, 0.25)
    cepstrum = (
        np.median(np.cos(2 * np.pi * np.outer(lags * size, k)) @ (ripple * band).T, axis=1) / band.sum()
    )
    far = lags * size >= MIN_SHIFT_MM
    if far.sum() < 20:
        return Echo(axis, 0.0, 0)
    height = np.abs(cepstrum)
    # A copy is one narrow peak. A filter's edge or a wave gives a train of them.
    reach = max(int(40 / size), 10)
    offsets = np.abs(np.arange(-reach, reach + 1)) * size / 4
    beside = ndimage.maximum_filter(height, footprint=offsets > max(4.5, 2 * size), mode="mirror")
    tops = (height == ndimage.maximum_filter1d(height, len(offsets), mode="mirror")) & (
        height > ALONE * beside
    )
    peaks = np.flatnonzero(tops & far & (height > max(CLEAR * mad(cepstrum[far]), MIN_ECHO)))
    if not len(peaks):
        return Echo(axis, 0.0, 0)
    # A lone copy shows at half its strength, except at half the field of view, where both signs of s meet.
    strengths = height[peaks] * np.where(lags[peaks] > length / 2 - 1, 1, 2)
    top = peaks[strengths.argmax()]
    shift = round(lags[top])
    energy, imaged = np.square(edges), np.abs(edges) > BLANK / 10
    # Where the air was blanked afterwards, only a part of the copy is left.
    left = max((energy * np.roll(imaged, way * shift, 0)).sum() for way in (1, -1)) / energy.sum()
    strength = float(np.linalg.norm(strengths)) / max(left, 0.25)
    return Echo(
        axis, strength, shift, _copied_part(edges, shift, strengths.max()) if cepstrum[top] > 0 else None
    )


def _copied_part(edges: np.ndarray, shift: int, strength: float) -> np.ndarray | None:
    """The planes under a copy that is as bright as the head, or of one end alone. A ghost is neither."""
    detail = edges - ndimage.uniform_filter1d(edges, 7, axis=0)
    imaged = np.abs(edges) > BLANK / 10

    def by_plane(values: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter1d(values.sum(axis=1), max(len(edges) // 24, 3), mode="wrap")

    found = []
    for step in (shift, -shift):
        own = by_plane(np.square(detail) * np.roll(imaged, -step, 0))
        head = own > 0.2 * np.quantile(own, 0.75)
        gains = by_plane(detail * np.roll(detail, -step, 0))[head] / own[head]
        copied = gains > 0.4 * strength
        found.append((copied.mean(), gains.max(), (np.flatnonzero(head)[copied] + step) % len(edges)))
    if strength < FULL_STRENGTH and (
        max(each[0] for each in found) > WHOLE or max(each[1] for each in found) < 0.3
    ):
        return None
    return max(found, key=lambda each: each[1])[2]


def _fold(scene: Scene, axis: int) -> tuple[float, np.ndarray]:
    """The millilitres of brain that a fold along an axis spoils, and where they are on the coarse grid.

    A Fourier image is periodic: what leaves by one side comes back in by the other. So its last plane
    runs on into its first, whereas the two ends of a head that was merely cropped are unrelated.
    """
    values, size = scene.planes[axis].values, scene.spacing[axis]
    nothing = 0.0, np.zeros(scene.small.shape, bool)
    areas = (values > TISSUE).sum(axis=(1, 2)) * 9.0
    filled = np.flatnonzero(areas > MIN_SEAM_MM2)
    if len(filled) * size < 40:
        return nothing
    first, last = filled[[0, -1]]  # later padding may have moved the ends inwards
    if (first > 0 and areas[first - 1] > areas[first] / 4) or (
        last + 1 < len(areas) and areas[last + 1] > areas[last] / 4
    ):
        return nothing
    within = (_likeness(values[first], values[first + 1]) + _likeness(values[last], values[last - 1])) / 2
    # The head's symmetry and stripes make planes further from the ends alike too.
    start = int(4 / size) + 1
    anyhow = max(
        abs(_likeness(values[first + each], values[last - each])) for each in range(start, start + 4)
    )
    if _likeness(values[first], values[last]) - anyhow < max(SEAM * within, MIN_SEAM):
        return nothing
    # A filter in k-space blurs the ends of a cropped image into each other, but leaves a steep step there.
    inset = max(round(2 / size), 1)
    low, high, apart = first + inset, last - inset, 2 * inset + 1
    pairs = ((low, high), (low, low + apart), (high, high - apart))
    across, *beside = (np.abs(values[a] - values[b]).mean() for a, b in pairs)
    if across > STEEP_SEAM * max(beside):
        return nothing
    period_mm = (last - first + 1) * size
    centres = (np.arange(scene.small.shape[axis]) + 0.5) * scene.grid[1][axis]
    inside = np.expand_dims(
        (centres > first * size) & (centres < (last + 1) * size), [each for each in range(3) if each != axis]
    )
    brain, spoilt = (scene.depth > 2) & inside, nothing[1]
    x, y, z = scene.standard
    to_standard = (scene.template.to_standard @ np.linalg.inv(scene.fit.to_grid))[:3, axis]
    reach = max(round(EXIT_MM / size), 2)
    for way, end in ((1, values[last - reach : last]), (-1, values[first : first + reach])):
        beyond = scene.depth_from(way * period_mm * np.eye(3)[axis])
        dx, dy, dz = way * period_mm * to_standard
        head = (beyond > -SCALP_MM) | _face_and_neck(x + dx, y + dy, z + dz)
        # Only what runs up to the edge can leave by it.
        under = brain & head & scene.over_plane(end.mean(axis=0) > TISSUE, axis)
        spoilt = spoilt | (under & (beyond > -THINNEST_SCALP_MM))
        if under.any():
            usual, support = scene.smoothed(scene.relative, brain & ~under, 14.0)
            spoilt = spoilt | (under & (scene.relative > BRIGHTER * np.where(support > 0.02, usual, 1)))
        spoilt = spoilt | (inside & (beyond > 2))
    return float(spoilt.sum() * scene.voxel_ml), spoilt


def _face_and_neck(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Generously, in ICBM152's coordinates."""
    return (z < 0) & (z > -130) & (np.hypot(x / 75, (y - 5) / 105) < 1)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation between the fine detail of two planes. The scalp's bright ring counts for no more."""
    a, b = (np.clip(ndimage.laplace(each).ravel(), -DETAIL, DETAIL) for each in (first, second))
    return float(a @ b / max(np.sqrt((a @ a) * (b @ b)), 1e-12))
