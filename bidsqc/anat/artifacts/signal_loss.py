"""Brain that has lost its signal: in a hole, as around metal, or by degrees, as under a dead coil element."""

import numpy as np
from scipy import ndimage

from bidsqc.anat.artifacts.scene import BLANK, FAMILY, SOURCE, Scene
from bidsqc.anat.template import STANDARD_CENTRE_MM, STANDARD_SPREAD_MM
from bidsqc.core import grids
from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric, graded

VOID = Metric(
    "void_ml",
    "The volume of brain that lies in a hole without signal",
    FAMILY,
    SOURCE,
    unit="ml",
    better="lower",
    note="A hole counts if it is darker than the scan's CSF or takes the scalp with it. Ventricles, cysts "
    "and tumours do not. Holes under 12 mm across are not seen.",
    grading=Grading("signal_void", clean=1.0, mild=2.5, moderate=5.0, severe=10.0),
)
SHADING = Metric(
    "shading_loss",
    "The share of the signal that is lost in the dimmest part of the brain's outer layer",
    FAMILY,
    SOURCE,
    better="lower",
    note="It is relative to the rest of that layer, without the usual rise from the centre to the scalp.",
    grading=Grading("shading", clean=0.36, mild=0.48, moderate=0.54, severe=0.61),
)

DIM = 0.5  # of what the template expects: where a hole's edge is drawn
RIM_MM = 2.0  # the template may overshoot the brain by this much
BONE_MM = 7.0  # and by this much into the base of the skull, which has no signal either
MIN_HOLE_ML = 1.0
SMALL_HOLE_ML = 110.0
MAX_HOLE_ML = 400.0
SHARP = 0.25  # the rise across a hole's edge, over about 12 mm
WIDE_ML, WIDE_RADIUS_MM = 50.0, 14.0  # from this size on, the slope of an edge can be measured
COIL_SLOPE, WALL_SLOPE = 0.026, 0.045  # a coil's field is never steeper, and a cyst's wall never less steep
FADED = 0.07  # a dead coil's neighbours leave more signal than this
BELOW_CSF = 0.6
DARK_FLUID, BRIGHT_FLUID = 0.14, 1.4
NO_SIGNAL = 0.28
ZEROED = 0.003
ABOVE_AIR = 0.025
ROUND = 0.3  # the share of a hole that its largest ball fills; ventricles stay below it
SHELL_MM = (4.0, 24.0)
SMOOTHING_MM = 8.0
MAX_RISE = 0.25  # of the logarithm, for each squared SD of the brain's extent: 3.5 times at its surface


def signal_loss(scene: Scene) -> Measurement:
    imaged = ~_removed(scene)
    brain = (scene.depth > RIM_MM) & imaged
    # A hole that only grazes the brain is thin within it, so its part outside counts towards its width.
    dim = (scene.small < DIM) & ((scene.relative < DIM) | (scene.depth <= 0))
    pieces, _ = ndimage.label(brain & (_opened(brain & dim) | grids.opened(dim & (scene.small < NO_SIGNAL))))
    silent = scene.small < NO_SIGNAL
    silent = grids.dilate(_opened(brain & silent) | (brain & grids.opened(silent)))
    holes, void = np.zeros_like(brain), np.zeros_like(brain)
    for label in np.flatnonzero(np.bincount(pieces.ravel())[1:] * scene.voxel_ml > MIN_HOLE_ML) + 1:
        hole = pieces == label
        if _is_hole(scene, hole, brain):
            holes |= hole
            void |= hole & silent & _is_void(scene, hole, imaged)
    volume, place = void.sum() * scene.voxel_ml, scene.place(void)
    seen = f"{volume:.0f} ml of {place.words} lie in a hole without signal, as metal leaves"
    around_holes = grids.dilate(grids.dilate(holes))
    return graded(VOID, volume, seen, place.world_mm) | _shading(scene, imaged & ~around_holes)


def _opened(mask: np.ndarray) -> np.ndarray:
    """A gentler `grids.opened`: eroded by 6 neighbours only, so that a small round hole is kept."""
    return grids.dilate(~grids.dilate_faces(~mask)) & mask


def _removed(scene: Scene) -> np.ndarray:
    """Zeros that defacing or stripping left. They cut the head off; a void bites into it."""
    blank = np.abs(scene.small) < BLANK
    scalp = (scene.depth < -8) & (scene.depth > -16)
    stripped = blank[scalp].sum() > 0.7 * scalp.sum()  # then the brain's own hollows are zeros too
    return grids.dilate(blank & (_flanks(~blank & (scene.depth > -20)) < (2 if stripped else 1)))


def _flanks(mask: np.ndarray) -> np.ndarray:
    """Along how many axes each voxel has some of the mask on both sides."""
    counts = [mask.cumsum(axis, dtype=np.int16) for axis in range(3)]
    return np.sum([(each > 0) & (each < each.take([-1], axis)) for axis, each in enumerate(counts)], axis=0)


def _is_hole(scene: Scene, dim: np.ndarray, brain: np.ndarray) -> bool:
    """A hole has a sharp edge and, unless it is small, brain around it. Shading's front is soft or flat."""
    volume = dim.sum() * scene.voxel_ml
    if volume > MAX_HOLE_ML or _edge_rise(scene, dim, brain) < SHARP:
        return False
    if volume > WIDE_ML and _slope(scene, dim, brain) < COIL_SLOPE and _core(scene, dim) > FADED:
        return False
    lit = grids.erode(brain & (scene.relative > DIM))
    return bool(volume < SMALL_HOLE_ML or (_flanks(lit)[dim] > 0).mean() > 0.4)


def _slope(scene: Scene, hole: np.ndarray, brain: np.ndarray) -> float:
    """How fast the signal returns at a wide hole's edge, for each mm. A step gives about 0.06."""
    field = scene.smoothed(scene.relative, brain, 5.0)[0]
    edge = grids.dilate_faces(hole) & grids.dilate_faces(~hole) & brain & (scene.depth > BONE_MM)
    return (
        float(np.median(np.linalg.norm(np.gradient(field, *scene.grid[1]), axis=0)[edge]))
        if edge.any()
        else 0
    )


def _core(scene: Scene, hole: np.ndarray) -> float:
    """The intensity of a hole's darkest part, clear of the skull; infinite if it has no such part."""
    deep = scene.small[hole & (scene.depth > BONE_MM)]
    volume = len(deep) * scene.voxel_ml
    return float(np.quantile(deep, min(0.15, 1.5 / volume))) if volume > MIN_HOLE_ML / 2 else np.inf


def _edge_rise(scene: Scene, hole: np.ndarray, brain: np.ndarray) -> float:
    beside = grids.dilate(hole)
    outside = grids.dilate(beside) & ~beside & brain
    inside = hole & grids.dilate(grids.dilate(brain & ~hole))
    if not outside.any() or not inside.any():
        return 0.0
    return float(np.median(scene.relative[outside]) - np.median(scene.relative[inside]))


def _is_void(scene: Scene, hole: np.ndarray, imaged: np.ndarray) -> bool:
    """Whether a hole is no fluid, by its shape, its darkness, its edge and the scalp above it."""
    x, y, z = scene.standard
    ventricles = (np.abs(x) < 36) & (y > -66) & (y < 36) & (z > -6) & (z < 40)
    box = grids.bounding_box(hole, 1)
    radius = ndimage.distance_transform_edt(np.pad(hole[box], 1), scene.grid[1]).max()
    roundness = 4 / 3 * np.pi * radius**3 / 1000 / (hole.sum() * scene.voxel_ml)
    core = _core(scene, hole)
    if core > NO_SIGNAL or (ventricles[hole].mean() > 0.5 and roundness < ROUND):
        return False
    near = grids.dilate(grids.dilate(hole))
    apart = ventricles & imaged & ~near
    # To be as dark as the air proves nothing where the ventricles are as dark.
    if core < ZEROED or (core < _air(scene) + ABOVE_AIR and not (apart.any() and _csf(scene, apart) < core)):
        return True
    # However dark fluid is, it ends at a wall. Metal's hole fades out.
    if (
        radius > WIDE_RADIUS_MM
        and (core < FADED or (apart.any() and core < _csf(scene, apart)))
        and _slope(scene, hole, imaged & (scene.depth > RIM_MM)) < WALL_SLOPE
    ):
        return True
    # Narrow ventricles show no pure fluid, so where fluid is dark, a cyst can be darker than they are.
    unlike_fluid = core < DARK_FLUID or np.mean(scene.small[ventricles] > BRIGHT_FLUID) > 0.02
    elsewhere = apart if roundness > ROUND else ventricles & imaged
    if unlike_fluid and elsewhere.any() and core < BELOW_CSF * _csf(scene, elsewhere):
        return True
    # Metal takes the scalp's signal with the brain's; disease does not.
    scalp = (scene.depth < -6) & (scene.depth > -18) & (z > -10) & imaged
    over = scalp & grids.dilate(grids.dilate(near))
    if over.sum() * scene.voxel_ml < 3:
        return False
    return bool(np.quantile(scene.small[over], 0.6) < 0.3 * np.quantile(scene.small[scalp], 0.6))


def _air(scene: Scene) -> float:
    """The noise floor beside the head; 0 where there is none, or where it is as bright as in MP2RAGE."""
    air = scene.small[(scene.depth < -24) & (scene.small > BLANK)]
    floor = float(np.quantile(air, 0.3)) if len(air) > 100 else 0.0
    return floor if floor < NO_SIGNAL / 2 else 0.0


def _csf(scene: Scene, ventricles: np.ndarray) -> float:
    """The intensity of the darkest fluid there, on a grid fine enough for narrow ventricles."""
    box = scene.box_around(ventricles)
    values = scene.image.data[box]
    values = grids.resize(values, grids.coarse_grid(values.shape, scene.spacing, 2.0)[0])
    return float(np.quantile(values[scene.fine(ventricles, box, values.shape)], 0.01)) / scene.level


def _shading(scene: Scene, usable: np.ndarray) -> Measurement:
    shell = usable & (scene.depth > SHELL_MM[0]) & (scene.depth < SHELL_MM[1])
    logs = np.log(np.maximum(scene.relative, 0.02))
    # Any array coil is brighter towards the scalp, and nothing is lost by that.
    standard = np.stack(scene.standard, axis=-1)
    radii = np.square((standard - STANDARD_CENTRE_MM) / STANDARD_SPREAD_MM).sum(axis=-1)
    brain = usable & (scene.depth > SHELL_MM[0])
    rise = np.clip(np.polyfit(radii[brain], logs[brain], 1)[0], 0, MAX_RISE)
    field, support = scene.smoothed(logs - rise * radii, shell, SMOOTHING_MM)
    judged = shell & (support > 0.3)
    dimmest, usual = np.quantile(field[judged], (0.01, 0.55))
    loss = 1 - float(np.exp(dimmest - usual))
    place = scene.place(judged & (field <= dimmest + 0.2 * (usual - dimmest)))
    seen = f"the signal fades by {loss:.0%} towards {place.words}, as under a dead coil element"
    return graded(SHADING, loss, seen, place.world_mm)
