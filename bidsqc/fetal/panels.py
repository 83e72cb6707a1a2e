"""The pictures on a fetal stack's page: the brain and what lies just around it."""

import dataclasses

import numpy as np

from bidsqc.core.record import Record
from bidsqc.core.volume import Volume
from bidsqc.fetal.stack import Stack
from bidsqc.reports.panels import BRAIN_OUTLINE, BadSlices, Mosaic, Panels, outline_bits
from bidsqc.reports.slices import Series, around_brain, draw_series, draw_thumbnail, occupied, scrubber_slices

SLICE_AXIS = 2
MARGIN_MM = 6.0  # enough to show what the mask left out, and short of the nose and mouth
CAVEAT = "Dark, displaced or blurred. The last two come from a network trained on simulation, not on ratings."
# Under FetMRQC's names, so that its ratings and ours share one vocabulary.
ARTIFACT_TAGS = {
    "signal-drop": "Signal drop",
    "incomplete-fov": "Brain cut off",
    "noise": "Noise",
    "uncategorized": "Other",
}


def stack_panels(stack: Stack, record: Record) -> Panels:
    """Every slice with brain, and two views across the slices."""
    box, greys = around_brain(stack.image, stack.brain, MARGIN_MM)
    bits = outline_bits(stack.brain[box])
    # A slice between two with brain is shown even if its mask is empty: it is often the ruined one.
    first, last = occupied(bits, SLICE_AXIS)[[0, -1]]
    slices = draw_series(greys, bits, SLICE_AXIS, range(first, last + 1))
    stored = tuple(index + int(box[SLICE_AXIS].start) for index in slices.indices)
    slices = dataclasses.replace(
        slices, title="In plane", indices=stored, labels=tuple(f"slice {index}" for index in stored)
    )
    return Panels(
        views=(slices, *_through_plane(greys, bits)),
        sides_note="L is the mother's left; the fetus may lie any way.",
        mosaics=(
            Mosaic(
                "Slices",
                "Every slice that holds brain, numbered from 0 as stored. Look for dark or blurred slices, "
                "and for jumps from one to the next.",
                [(slices, range(len(stored)))],
            ),
        ),
        outlines=(BRAIN_OUTLINE,),
        thumbnail=draw_thumbnail(greys, SLICE_AXIS, int(bits.sum(axis=(0, 1)).argmax())),
        artifact_tags=ARTIFACT_TAGS,
        bad_slices=BadSlices(sorted(record.details.get("bad_slices", ())), CAVEAT),
    )


def _through_plane(greys: Volume, bits: np.ndarray) -> list[Series]:
    """Each slice is repeated to its thickness, since smoothing would hide the steps that motion leaves."""
    repeats = max(1, round(greys.spacing[SLICE_AXIS] / greys.spacing[:SLICE_AXIS].min()))
    to_slices = np.diag([1, 1, 1 / repeats, 1])
    to_slices[SLICE_AXIS, 3] = (1 / repeats - 1) / 2  # the copies lie on both sides of a slice's centre
    thick = Volume(greys.data.repeat(repeats, SLICE_AXIS), greys.affine @ to_slices)
    thick_bits = bits.repeat(repeats, SLICE_AXIS)
    views = []
    for axis in range(SLICE_AXIS):
        series = draw_series(thick, thick_bits, axis, scrubber_slices(greys, bits, axis, ()))
        views.append(dataclasses.replace(series, title=f"Through plane {axis + 1}"))
    return views
