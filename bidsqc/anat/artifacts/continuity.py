"""Slices that are blank, dark, missing from the stack, or filled in from their neighbours."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from bidsqc.anat.artifacts.scene import (
    BLANK,
    FAMILY,
    PLANES,
    SCALP_MM,
    SOURCE,
    TISSUE,
    Planes,
    Scene,
    row_quantiles,
)
from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric, graded

LOST = Metric(
    "lost_slices_mm",
    "The joint thickness of the slices through the brain that are blank, dark, missing or filled in",
    FAMILY,
    SOURCE,
    unit="mm",
    better="lower",
    note="A gap's length is estimated from how fast the anatomy changes beside it. "
    "A dimmed slice counts in part.",
    grading=Grading("lost_slices", clean=0.0, mild=0.5, moderate=1.5, severe=2.9),
)

WIDEST_MM = 60.0  # of a run of dark slices
DARK = (0.8, 0.55)  # a slice's gain from which it counts, and from which it counts in full
MIN_PIXELS = 150  # of brain in a plane, at about 9 mm² each
MIN_WAVES = 4
JUMP = 1.3  # times the change between the neighbouring slices
PART_OF_A_SLICE = (0.55, 0.85)  # slices go missing whole, so less is the anatomy's own change
MOST_PIXELS = (0.48, 0.54)  # change more across a gap than beside it; without one, under half do
TILES, MIN_TILE_PIXELS = 4, 40  # along each side of a plane, and in each tile
FILLED = 0.1  # of the usual difference between a slice and its neighbours
MOST_FILLED_RUNS = 2  # resampling makes more
LONGEST_MM = 24.0  # of a gap that can be told from a longer one


@dataclass(frozen=True)
class Loss:
    """What is lost at each plane along one axis, in mm."""

    dark: np.ndarray
    filled: np.ndarray  # with a copy of its neighbour, or a blend of both
    missing: np.ndarray  # between a plane and the next

    @property
    def by_plane(self) -> np.ndarray:
        return self.dark + self.filled + self.missing

    @property
    def total(self) -> float:
        return float(self.by_plane.sum())


def losses(scene: Scene, disturbed: list[np.ndarray]) -> list[Loss]:
    """Along each axis. The `disturbed` planes differ from their neighbours for another reason."""
    found = []
    for axis in range(3):
        gains, crossing = _gains(scene, axis), (scene.planes[axis].depth > 0).sum(axis=(1, 2)) > MIN_PIXELS
        if axis != scene.slice_axis and _is_wave(gains[crossing]):
            found.append(Loss(*np.zeros((3, len(gains)))))
            continue
        dark = _darkness(scene, axis, gains) * crossing
        filled = _filled(scene.planes[axis], crossing & (gains > DARK[0]))
        gaps = _gaps(scene, axis, (dark > 0) | filled | disturbed[axis])
        found.append(Loss(dark * scene.spacing[axis], filled * scene.spacing[axis], gaps))
    return found


def lost_slices(scene: Scene, found: list[Loss]) -> Measurement:
    axis = int(np.argmax([each.total for each in found]))
    loss = found[axis]
    place = scene.place(scene.in_planes(axis, np.array([loss.by_plane.argmax()])))
    if loss.missing.sum() > max(loss.dark.sum(), loss.filled.sum()):
        slices = f"about {loss.total:.0f} mm of {PLANES[axis]} slices are missing"
        seen = f"{slices}, so that the anatomy jumps in {place.words}"
    else:
        is_dark = loss.dark.sum() >= loss.filled.sum()
        count = np.count_nonzero(loss.dark if is_dark else loss.filled)
        state = "blank or dark" if is_dark else "missing, and filled in from the slices beside"
        slices = f"one {PLANES[axis]} slice is" if count == 1 else f"{count} {PLANES[axis]} slices are"
        seen = f"{slices} {state} ({count * scene.spacing[axis]:.0f} mm), through {place.words}"
    return graded(LOST, loss.total, seen, place.world_mm)


def patched(scene: Scene, found: list[Loss]) -> Scene:
    """The scene with each dark slice interpolated from the nearest good ones."""
    data = scene.image.data.copy()
    for axis, loss in enumerate(found):
        planes, good = np.moveaxis(data, axis, 0), np.flatnonzero(loss.dark == 0)
        for index in np.flatnonzero(loss.dark):
            before, after = good[good < index][-1], good[good > index][0]
            share = np.float32((index - before) / (after - before))
            planes[index] = (1 - share) * planes[before] + share * planes[after]
    return replace(scene, image=scene.image.with_data(data))


def _gains(scene: Scene, axis: int) -> np.ndarray:
    """Each plane's brightness over that of the brightest on both sides of it; 1 outside the head."""
    planes = scene.planes[axis]
    levels = row_quantiles(planes.values[:, ::2, ::2], planes.depth[:, ::2, ::2] > -4, 0.8)
    envelope = ndimage.grey_closing(levels, int(WIDEST_MM / scene.spacing[axis]) | 1, mode="constant")
    return np.where(envelope > TISSUE, levels / np.maximum(envelope, TISSUE), 1)


def _darkness(scene: Scene, axis: int, gains: np.ndarray) -> np.ndarray:
    """From 0 to 1 for each plane. A lost slice is dark all over, and starts abruptly; anatomy is neither."""
    values = scene.planes[axis].values[:, ::2, ::2]
    darkness = np.zeros(len(gains))
    for (run,) in ndimage.find_objects(ndimage.label(gains < DARK[0])[0]):
        borders = [(run.start, run.start - 1), (run.stop - 1, run.stop)]
        if run.start > 0 and run.stop < len(gains) and all(_dimmer(values[a], values[b]) for a, b in borders):
            darkness[run] = np.interp(gains[run], DARK[::-1], (1, 0))
    return darkness


def _is_wave(gains: np.ndarray) -> bool:
    """Whether the planes brighten and dim at one steady period all through the brain, as stripes do."""
    if len(gains) < 4 * MIN_WAVES or np.quantile(gains, 0.1) < 0.05:
        return False
    power = np.abs(np.fft.rfft((gains - gains.mean()) * np.hanning(len(gains)))) ** 2
    power[:MIN_WAVES] = 0
    peak = power.argmax()
    # At the last frequency every other slice is dark, as in an interleaved acquisition.
    return bool(
        MIN_WAVES + 2 <= peak < len(power) - 2 and power[peak - 2 : peak + 3].sum() > 0.85 * power.sum()
    )


def _dimmer(plane: np.ndarray, neighbour: np.ndarray) -> bool:
    tissue = np.maximum(plane, neighbour) > 0.4
    return bool(tissue.any() and np.mean(plane[tissue] < 0.9 * neighbour[tissue]) > 0.8)


def _filled(planes: Planes, judged: np.ndarray) -> np.ndarray:
    """Which of the `judged` planes repeat the one before, or are the mean of their two neighbours."""
    filled = np.zeros(len(judged), bool)
    if not judged[1:-1].any():
        return filled
    steps = np.diff(planes.values[:, ::2, ::2], axis=0)
    for differences in (steps[:-1], np.diff(steps, axis=0)):
        sizes = np.abs(differences).sum(axis=(1, 2))[judged[1:-1]]
        filled[1:-1][judged[1:-1]] |= sizes < FILLED * np.median(sizes)
    return filled & (ndimage.label(filled)[1] <= MOST_FILLED_RUNS)


def _gaps(scene: Scene, axis: int, skipped: np.ndarray) -> np.ndarray:
    """After each plane, how many millimetres too far the anatomy has moved on."""
    planes, size = scene.planes[axis], scene.spacing[axis]
    near = planes.depth > -SCALP_MM
    # Thick slices share little fine detail with their neighbours, so their outlines are compared.
    width = 1 + 2 * int(size > 2.5)
    values = ndimage.uniform_filter(np.minimum(planes.values, 1.5), (1, width, width))
    imaged = planes.values > BLANK

    def change(first: slice | int, second: slice | int) -> np.ndarray:
        both = near[first] & imaged[first] & imaged[second]
        a, b, plane = values[first] * both, values[second] * both, (-2, -1)
        # A step in brightness is no step in the anatomy.
        b *= a.sum(axis=plane, keepdims=True) / np.maximum(b.sum(axis=plane, keepdims=True), 1)
        return np.abs(a - b).sum(axis=plane) / np.maximum(both.sum(axis=plane), 1)

    steps = change(slice(None, -1), slice(1, None))
    lit = ~skipped[:-1] & ~skipped[1:]
    areas = (planes.depth > 0).sum(axis=(1, 2))
    usable = lit & (np.maximum(areas[:-1], areas[1:]) > 0.35 * areas.max())
    around = max(int(3.2 / size), 1)  # a bright or dark line makes two steps, and a gap only one
    beside = ndimage.maximum_filter(
        steps * lit, footprint=np.abs(np.arange(-around, around + 1)) > 0, mode="nearest"
    )
    gaps = np.zeros(len(values))
    for index in np.flatnonzero(usable & (steps > JUMP * beside) & (beside > 0)).tolist():
        reach = range(1, max(int(LONGEST_MM / size), 3) + 1)
        # How much the anatomy changes over one, two or more slices on either side of the step.
        before = np.array([change(index, max(index - each, 0)) for each in reach])
        after = np.array([change(index + 1, min(index + 1 + each, len(values) - 1)) for each in reach])
        usual = (np.maximum.accumulate(before) + np.maximum.accumulate(after)) / 2
        missing = np.interp(steps[index], usual, reach) - 1
        four = values.take(range(index - 1, index + 3), 0, mode="clip")
        larger = _larger_all_over(four, near[index] & imaged[index])
        sureness = np.interp(missing, PART_OF_A_SLICE, (0, 1)) * np.interp(larger, MOST_PIXELS, (0, 1))
        gaps[index] = missing * size * sureness
    return gaps


def _larger_all_over(planes: np.ndarray, judged: np.ndarray) -> float:
    """Of four planes, the share of pixels that change most between the middle two.

    It is the lower quartile over tiles. A gap is a step in all of them, and a mask's flat edge only in some.
    """
    before, across, after = np.abs(np.diff(planes, axis=0))
    rows, columns = np.nonzero(judged & (before + across + after > 0))
    tiles = rows * TILES // judged.shape[0] * TILES + columns * TILES // judged.shape[1]
    counts, larger = np.bincount(tiles), np.bincount(tiles, (2 * across > before + after)[rows, columns])
    full = counts >= MIN_TILE_PIXELS
    return float(np.quantile(larger[full] / counts[full], 0.25)) if full.any() else 0.0
