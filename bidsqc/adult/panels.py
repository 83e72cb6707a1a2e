"""The pictures on an adult scan's page. None of them shows the face."""

import dataclasses

import numpy as np

from bidsqc.adult.anatomy import Anatomy
from bidsqc.core.record import Record
from bidsqc.core.volume import Volume
from bidsqc.reports.panels import BRAIN_OUTLINE, SCRUBBER_STEP_MM, Mosaic, Outline, Panels, outline_bits
from bidsqc.reports.slices import Series, around_brain, draw_series, draw_thumbnail, occupied, spread

SAGITTAL, CORONAL, AXIAL = range(3)
MARGIN_MM = 4.0  # enough to show what the mask left out
BACKGROUND_SLICES = {AXIAL: 8, SAGITTAL: 4}  # too far apart to rebuild a head from
# Air is drawn on a log scale between these shares of the brain's median, so that scans can be compared.
AIR_RANGE = (0.02, 0.4)
AIR_COLOURS = ((0, 0, 6), (30, 22, 92), (122, 40, 140), (226, 88, 92), (253, 190, 110), (255, 250, 225))
HEAD_WHITE = 2.0  # times the brain's median
OUTLINES = (
    BRAIN_OUTLINE,
    Outline("Grey matter", "#ff6fb5"),
    Outline("White matter", "#4cc9ff"),
    Outline("Air", "#5fe3a1"),
    Outline("Artifacts", "#ffffff"),
)
# Under MRIQC's names, so that its ratings and ours share one vocabulary.
ARTIFACT_TAGS = {
    "head-motion": "Head motion",
    "eye-spillover": "Eye spillover",
    "noneye-spillover": "Other spillover",
    "coil-failure": "Coil failure",
    "noise-global": "Global noise",
    "noise-local": "Local noise",
    "em-perturbation": "Interference",
    "wrap-around": "Wrap-around",
    "ghost-aliasing": "Aliasing ghost",
    "ghost-other": "Other ghost",
    "inu": "Bias field",
    "field-variation": "Field variation",
    "processing": "Processing",
    "uncategorized": "Other",
}


def panels(anatomy: Anatomy, record: Record) -> Panels:
    box, greys = around_brain(anatomy.image, anatomy.brain, MARGIN_MM)
    greys.data[anatomy.face[box]] = 0
    brain, labels = anatomy.brain[box], anatomy.labels[box]
    bits = outline_bits(brain, labels >= 2, labels == 3)
    axial, coronal, sagittal = (_scrubber(greys, bits, brain, axis) for axis in (AXIAL, CORONAL, SAGITTAL))
    return Panels(
        views=(axial, coronal, sagittal),
        sides_note="L is the participant's left.",
        mosaics=(
            Mosaic(
                "Brain",
                "Look for ripples and blur from motion, uneven brightness, and outlines that stray.",
                [(axial, _inner(axial, 18)), (sagittal, _inner(sagittal, 12))],
            ),
            Mosaic(
                "Background",
                "The air is amplified and in colour, on one scale for all scans. It should be an even "
                "speckle: ghosts, ripples and streaks show here first. The face is blanked.",
                [(each, range(len(each.indices))) for each in _background(anatomy)],
            ),
        ),
        outlines=OUTLINES,
        thumbnail=draw_thumbnail(greys, AXIAL, axial.indices[len(axial.indices) * 4 // 7]),
        artifact_tags=ARTIFACT_TAGS,
    )


def _scrubber(greys: Volume, bits: np.ndarray, brain: np.ndarray, axis: int) -> Series:
    step = max(1, round(SCRUBBER_STEP_MM / greys.spacing[axis]))
    return draw_series(greys, bits, axis, occupied(brain, axis)[::step].tolist())


def _inner(series: Series, count: int) -> list[int]:
    """Positions that leave out the ends, where a slice holds next to no brain."""
    last = len(series.indices) - 1
    return spread(0.08 * last, 0.92 * last, count)


def _background(anatomy: Anatomy) -> list[Series]:
    """The head in grey, from the palette's lower half, and the amplified air in colour, from its upper."""
    data = anatomy.image.data
    in_brain = data[anatomy.brain]
    level = abs(float(np.median(in_brain[:: 1 + in_brain.size // 100_000]))) or 1.0
    low, high = AIR_RANGE
    drawn = []
    for axis, count in BACKGROUND_SLICES.items():
        first, last = occupied(anatomy.brain, axis)[[0, -1]]
        indices = spread(first + 0.1 * (last - first), last - 0.1 * (last - first), count)
        chosen = (slice(None),) * axis + (indices,)
        share, visible = data[chosen] / level, ~anatomy.face[chosen]
        head = 127 * (share / HEAD_WHITE).clip(0, 1)
        air = 128 + 127 * np.log1p(share.clip(0, high) / low) / np.log1p(high / low)
        shades, bits = np.zeros(data.shape, np.uint8), np.zeros(data.shape, np.uint8)
        shades[chosen] = visible * np.where(anatomy.head[chosen], head, air)
        bits[chosen] = visible * outline_bits(anatomy.air[chosen], anatomy.artifacts[chosen], first=3)
        series = draw_series(anatomy.image.with_data(shades), bits, axis, indices, _palette())
        drawn.append(dataclasses.replace(series, title=f"{series.title} background"))
    return drawn


def _palette() -> np.ndarray:
    stops = (0, 127, *np.linspace(128, 255, len(AIR_COLOURS)))
    channels = np.transpose([(0, 0, 0), (200, 200, 200), *AIR_COLOURS])
    return np.stack([np.interp(range(256), stops, each) for each in channels], axis=1).astype(np.uint8)
