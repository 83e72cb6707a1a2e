"""What is wrong with a structural scan's coverage, geometry, name and storage."""

import numpy as np

from bidsqc.anat import coverage
from bidsqc.anat.anatomy import Anatomy
from bidsqc.anat.coverage import FAMILY
from bidsqc.anat.locate import is_confirmed, turn_of
from bidsqc.anat.places import place_of
from bidsqc.core import grids
from bidsqc.core.findings import FLAGS, Finding, Grading
from bidsqc.core.metric import Measurement, Metric, graded
from bidsqc.core.scan import Scan

PIXEL = Metric(
    "pixel_mm",
    "The size of a voxel within the slice: its second longest edge",
    FAMILY,
    "bidsqc",
    unit="mm",
    geometry=True,
    grading=Grading("coarse", clean=1.5, mild=2.3, moderate=2.9, severe=3.9),
)
SLICE = Metric(
    "slice_mm",
    "The distance between slices: a voxel's longest edge",
    FAMILY,
    "bidsqc",
    unit="mm",
    geometry=True,
    grading=Grading("coarse", clean=6.0, mild=7.0, moderate=7.9, severe=9.9),
)
OVERFLOW = Metric(
    "overflow_share",
    "The share of the brain that was too bright for the file's signed integers, and turned negative",
    FAMILY,
    "bidsqc",
    better="lower",
    note="Any overflow is at least moderate, even in the scalp alone, since it misleads most tools. "
    "All other metrics are measured with the overflow undone.",
    grading=Grading("clipped", clean=0.0, mild=0.001, moderate=0.002, severe=0.05),
)
METRICS = (coverage.CUT, coverage.CUT_CEREBRUM, PIXEL, SLICE, OVERFLOW)
# The other measures need voxels that can show the cortex.
MIMICS = {
    "coarse": (
        *("motion", "noisy", "blurred", "ghosting", "wrap_around", "stripes", "signal_void", "shading"),
        *("lost_slices", "brain_cut", "wrong_contrast", "mask_unconfirmed", "processed"),
    )
}

TURNED_DEGREES = 60.0  # further from the header's axes than anyone can lie in a scanner
DIRECTIONS = (("left", "right"), ("back", "front"), ("feet", "top"))  # the ends of the world's axes


def check_anatomy(scan: Scan, anatomy: Anatomy) -> Measurement:
    """The metrics in METRICS with their findings, and the findings that have no metric."""
    seen = {
        "orientation_suspect": _wrong_orientation(anatomy),
        "wrong_contrast": _wrong_contrast(scan, anatomy),
        "mask_unconfirmed": None if is_confirmed(anatomy.fit) else _unconfirmed(scan),
        "skull_stripped": FLAGS["skull_stripped"].finding() if anatomy.around.stripped else None,
        "zero_filled_background": FLAGS["zero_filled_background"].finding() if anatomy.zero_filled else None,
    }
    ungraded = Measurement(findings={flag: finding for flag, finding in seen.items() if finding})
    return coverage.missing_brain(anatomy) | _voxel_size(anatomy) | _overflow(anatomy) | ungraded


def _voxel_size(anatomy: Anatomy) -> Measurement:
    spacing = anatomy.image.spacing.round(5)
    _, pixel, thickness = np.sort(spacing).tolist()
    size = " x ".join(f"{each:.2g}" for each in spacing)
    seen = f"the voxels measure {size} mm, too large to show the cortex"
    return graded(PIXEL, pixel, seen) | graded(SLICE, thickness, seen)


def _overflow(anatomy: Anatomy) -> Measurement:
    overflowed = anatomy.overflowed
    if overflowed is None:
        return Measurement({OVERFLOW.name: 0.0})
    in_brain = overflowed & anatomy.brain
    share = np.count_nonzero(in_brain) / np.count_nonzero(anatomy.brain)
    where, world_mm = "outside the brain or in its vessels", None
    if share >= 0.001:
        coarse = grids.resize(in_brain, anatomy.around.small.shape) > 0
        place = place_of(coarse, anatomy.image, anatomy.fit, anatomy.template)
        where, world_mm = f"among them {share:.1%} of the brain, most of all in {place.words}", place.world_mm
    seen = (
        f"{np.count_nonzero(overflowed):,} of the brightest voxels overflowed the file's signed integers "
        f"and turned negative, {where}"
    )
    anywhere = Measurement(findings={"clipped": FLAGS["clipped"].finding(seen, world_mm)})
    return graded(OVERFLOW, share, seen, world_mm) | anywhere


def _wrong_orientation(anatomy: Anatomy) -> Finding | None:
    turn = turn_of(anatomy.image, anatomy.fit)
    degrees = np.degrees(np.arccos(np.clip((np.trace(turn) - 1) / 2, -1, 1)))
    if degrees <= TURNED_DEGREES or not is_confirmed(anatomy.fit):
        return None
    face, crown = (DIRECTIONS[np.abs(each).argmax()][int(max(each, key=abs) > 0)] for each in turn.T[1:])
    return FLAGS["orientation_suspect"].finding(
        f"the head is turned by {degrees:.0f}° from how its header says that it lies: "
        f"the face points to the header's {face}, and the crown to its {crown}"
    )


def _wrong_contrast(scan: Scan, anatomy: Anatomy) -> Finding | None:
    contrast = anatomy.contrast
    if contrast is None or contrast.fits(scan.suffix):
        return None
    like = f"as in a {contrast.name} scan and " if contrast.name else ""
    return FLAGS["wrong_contrast"].finding(f"{contrast}, {like}unlike the {scan.suffix} contrast of its name")


def _unconfirmed(scan: Scan) -> Finding:
    mask = "the given mask" if scan.mask_path else "the outline that was found"
    return FLAGS["mask_unconfirmed"].finding(f"{mask} has a brain's shape, but no anatomy shows within it")
