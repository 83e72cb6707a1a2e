"""Intensities that stop at a ceiling, or that overflow it and start again from zero.

What is done to a clipped image later hides its ceiling. Noise and resampling spread it into a pile at the top
of the histogram. Bias correction bends it, and leaves patches without any texture. White matter that was
normalised, as by FreeSurfer, has both, and is told apart by what is brighter than it.
"""

import numpy as np
from scipy import ndimage

from bidsqc.anat.artifacts.scene import FAMILY, SOURCE, Scene
from bidsqc.core import grids
from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric, graded

CLIPPED = Metric(
    "clipped_share",
    "The share of the brain that is stuck at its highest intensity, or has overflowed it",
    FAMILY,
    SOURCE,
    better="lower",
    note="A ceiling that only bright fluid, fat or vessels reach counts for nothing. "
    "After added noise or bias correction, only a part of the clipped brain is counted.",
    grading=Grading("clipped", clean=0.01, mild=0.03, moderate=0.05, severe=0.1),
)

SLICES = 10
TOLERANCE = 0.002  # of the ceiling; less than one step of 8 bits
TISSUE_ENDS = (1.15, 1.4)  # of the scene's level: a ceiling counts in full below this, and not at all above
PILE_WIDTHS = (0.01, 0.02, 0.035, 0.05)  # of the ceiling
PILE_HEIGHT = (1.0, 1.6)  # over the histogram just below it: from where a pile counts, and counts in full
FAT_OVER_CEILING, FAT_OVER_BENT_CEILING = 1.1, 1.3  # the most that resampling and bias correction explain
STRAY = 2e-4  # of the brain's voxels: so few show nothing
PASSING = 0.05  # of the scalp that reaches a ceiling, noise takes this share beyond it
BENT = 1.02  # from the dimmest flat patches to the brightest; at one intensity they may be normalised
FLAT = 0.04  # of the curvature in the darker half of the brain
ABOVE = 0.02  # of a flat patch: more than the bend of its ceiling, or rounding, explains
EXCEEDED = (0.02, 0.05)  # the share of flat patches with such a neighbour: still a ceiling, and none
CLEAR_OF_BONE_MM = 6.0
CUT_OFF = 0.002  # of the brain, in the top 2% of the range
END = 0.12  # of the range of intensities: an overflow takes a voxel from one end to the other


def clipping(scene: Scene) -> Measurement:
    sample = grids.strided(scene.spacing, 2.0)
    voxels = scene.image.data[sample][scene.brain[sample]]
    around = ~grids.dilate(scene.coarse_brain) & (scene.depth < 0) & (scene.depth > -28)
    slices, brain, scalp = scene.slices(scene.viewing_axis, SLICES, scene.coarse_brain, around)
    pixel_mm = np.delete(scene.spacing, scene.viewing_axis)
    smooth = ndimage.uniform_filter(slices, (1, *grids.steps(pixel_mm, 3.0)))
    fat = float(np.quantile(slices[scalp], 0.99)) if scalp.any() else 0.0
    share = max(
        _at_one_value(voxels / scene.level, fat),
        _piled_up(smooth[brain], smooth[scalp]),
        _piled_up(scene.small[scene.coarse_brain], scene.small[around]),
        _without_texture(slices, brain, pixel_mm, fat),
    )
    seen = f"intensities stop at a ceiling, which flattens {share:.0%} of the brain"
    spoilt = scene.coarse_brain & (scene.small >= np.quantile(scene.small[scene.coarse_brain], 1 - share))
    cells = scene.depth > CLEAR_OF_BONE_MM
    overflowed = _overflowed(scene, voxels) & cells
    if (wrapped := overflowed.sum() / max(cells.sum(), 1)) > share:
        share, spoilt = wrapped, overflowed
        seen = f"the brightest voxels overflowed and turned black, all over {share:.0%} of the brain"
    place = scene.place(spoilt)
    return graded(CLIPPED, share, f"{seen}, most of all in {place.words}", place.world_mm)


def _in_tissue(ceiling: float) -> float:
    """From 1 for a ceiling that grey or white matter reach, to 0 for one that only fluid does."""
    return float(np.interp(ceiling, TISSUE_ENDS, (1, 0)))


def _at_one_value(brain: np.ndarray, fat: float) -> float:
    """The share of these intensities that is at their top, unless the scalp's `fat` is brighter still."""
    ceiling = float(np.quantile(brain, 0.999))
    if fat > FAT_OVER_CEILING * ceiling:
        return 0.0
    return float(np.mean(np.abs(brain - ceiling) <= TOLERANCE * ceiling)) * _in_tissue(ceiling)


def _piled_up(brain: np.ndarray, scalp: np.ndarray) -> float:
    """The share of these intensities in a pile that ends their histogram. An unclipped one thins out.

    A ceiling is the whole image's, so the scalp's intensities must end there too.
    """
    if not len(brain):
        return 0.0
    top, share = float(np.quantile(brain, 0.998)), 0.0
    for width in PILE_WIDTHS:
        reaching, beyond = (np.count_nonzero(scalp > top * (1 + each * width)) for each in (-1, 0.5))
        if reaching > STRAY * len(brain) and beyond < PASSING * reaching:
            pile, both = (int(np.count_nonzero(brain >= top * (1 - n * width))) for n in (1, 2))
            sureness = np.interp(pile / max(both - pile, 1), PILE_HEIGHT, (0, 1))
            share = max(share, sureness * pile / len(brain))
            if sureness == 1:
                break
    return share * _in_tissue(top)


def _without_texture(slices: np.ndarray, brain: np.ndarray, pixel_mm: np.ndarray, fat: float) -> float:
    """The share of the brain in flat patches of unequal intensity that nothing beside them exceeds."""
    if not brain.any():
        return 0.0
    steps = grids.steps(pixel_mm, 1.0)
    curvature = np.abs(_bends(slices, steps)).sum(axis=0)
    middle = np.median(slices[brain])
    usual = np.median(curvature[brain & (slices <= middle)])
    flat = brain & (slices > middle) & (ndimage.uniform_filter(curvature, (1, 3, 3)) < FLAT * usual)
    if flat.sum() <= STRAY * brain.sum():
        return 0.0
    low, ceiling, high = np.quantile(slices[flat], (0.1, 0.5, 0.9))
    if high < BENT * low or fat > FAT_OVER_BENT_CEILING * high:
        return 0.0
    # Under a smooth ceiling, the image can only bend down from a patch.
    bends = (bend for mm in (3.0, 4.0, 5.0) for bend in _bends(slices, grids.steps(pixel_mm, mm)))
    exceeded = np.mean(np.max([each[flat] for each in bends], axis=0) > ABOVE * slices[flat])
    share = ndimage.maximum_filter(flat, (1, *2 * steps + 3))[brain].mean()  # with the patches' rims
    return float(share * np.interp(exceeded, EXCEEDED, (1, 0))) * _in_tissue(ceiling)


def _bends(slices: np.ndarray, steps: np.ndarray) -> list[np.ndarray]:
    """The second differences along the rows and the columns, between pixels this many apart."""
    return [
        np.roll(slices, n, axis) + np.roll(slices, -n, axis) - 2 * slices for axis, n in enumerate(steps, 1)
    ]


def _overflowed(scene: Scene, brain: np.ndarray) -> np.ndarray:
    """The coarse voxels in which neighbours differ by nearly the image's whole range, as no anatomy does."""
    box, top = scene.brain_box, brain.max()
    cells = np.zeros(scene.small.shape, bool)
    # The brain's histogram thins out towards its top, unless it was cut off there.
    if np.mean((brain > 0.98 * top) & (brain < top)) < CUT_OFF or scene.image.data.max() > top / 0.98:
        return cells
    values = scene.image.data[box]
    # An edge between a ceiling and a blanked region is as steep, so neither end counts.
    high, low = (values > (1 - END) * top) & (values < top), (values < END * top) & (values > 0)
    corner = [each.start + 0.5 for each in box]
    positions = (np.argwhere(high & grids.dilate_faces(low)) + corner) * scene.spacing
    cells[*(positions / scene.grid[1]).astype(int).T] = True
    return cells
