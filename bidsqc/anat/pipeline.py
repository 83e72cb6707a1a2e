"""The pipeline of structural scans of the head, from childhood on."""

import math
from collections.abc import Sequence
from pathlib import Path

from bidsqc.anat import artifacts, brain_mask, checks, identity, motion_score, prepare
from bidsqc.anat.anatomy import Anatomy
from bidsqc.anat.face import with_copies_hidden
from bidsqc.anat.measure import measure_anatomy
from bidsqc.anat.metrics import METRICS
from bidsqc.anat.panels import panels
from bidsqc.anat.template import default_template
from bidsqc.core.findings import FLAGS
from bidsqc.core.metric import Measurement
from bidsqc.core.pipeline import SHIPPED, Pipeline, Step
from bidsqc.core.record import Record
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings

MODEL_SPACING_MM = (0.75, 1.6)  # of a voxel's longest edge, which is 1 to 1.5 mm in the training scans
# The model reads the tissues' spread. These faults narrow it, and those widen it for reasons of their own.
FLATTERING = ("blurred", "clipped", "processed")
MISLEADING = ("wrong_contrast", "mask_unconfirmed", "signal_void", "shading", "lost_slices", "stripes")
LIBRARIES_GB, BYTES_PER_VOXEL = 0.7, 13  # fitted to the peaks at 1 mm and at 0.5 mm

SEGMENTATION_METHODS = (
    "Intensity bias was estimated within the brain, by a polynomial fit to white matter and then the N4 "
    "algorithm (Tustison et al. 2010). Partial volumes of CSF, grey matter and white matter were "
    "estimated with a Markov random field model (Zhang et al. 2001; Tohka et al. 2004)."
)
METRICS_METHODS = (
    "Image quality metrics followed their definitions in MRIQC 0.9 (Esteban et al. 2017), "
    "with zero-filled regions, the face and the neck left out of the air."
)


def _mask_methods(scan: Scan, settings: MeasurementSettings) -> str:
    found = (
        "taken from a given mask"
        if scan.mask_path
        else "found with the first stage of deepbet (Fisch et al. 2024)"
    )
    template = settings.template.name if settings.template else "ICBM152 2009a (Fonov et al. 2011)"
    return f"The brain was {found}, and registered affinely to the tissue maps of {template}."


def _find_faults(scan: Scan, anatomy: Anatomy, measured: Measurement) -> Measurement:
    return measured | checks.check_anatomy(scan, anatomy)


def _memory_gb(shape: Sequence[int]) -> float:
    return LIBRARIES_GB + BYTES_PER_VOXEL * math.prod(shape[:3]) / 2**30


def outside_model(record: Record) -> str | None:
    """Why the shipped verdict model, trained on raw T1w scans of about 1 mm, does not apply."""
    if record.suffix != "T1w":
        return f"the model knows only T1w scans, and this is a {record.suffix} scan"
    largest = max(record.values.get(f"spacing_{axis}", 0.0) for axis in "xyz")
    if largest and not MODEL_SPACING_MM[0] <= largest <= MODEL_SPACING_MM[1]:
        return f"the model knows only voxels of about 1 mm, and the longest edge of these is {largest:.2g} mm"
    for flag, finding in record.findings.items():
        if flag in FLATTERING or (flag in MISLEADING and finding.grade != "mild"):
            return f"the model is misled by {FLAGS[flag].label}"
    return None


def _weights(settings: MeasurementSettings) -> list[Path]:
    return [
        brain_mask.WEIGHTS_FILE,
        *(settings.template or default_template()).paths.values(),
        *motion_score.weights(settings),
    ]


STRUCTURAL = Pipeline(
    metrics=(*METRICS, motion_score.MOTION_METRIC, *artifacts.METRICS, *checks.METRICS),
    metrics_version=2,
    load=prepare.load,
    find_brain=Step("brain_mask", prepare.locate_brain, _mask_methods),
    suffix_seen=prepare.contrast_seen,
    segment=Step("segmentation", prepare.segment, SEGMENTATION_METHODS),
    prepare=prepare.assemble,
    measure=Step("metrics", measure_anatomy, METRICS_METHODS),
    score=Step("motion_score", motion_score.score, motion_score.methods),
    examine=prepare.examine,
    find_faults=Step("findings", _find_faults, artifacts.METHODS),
    mimics={**checks.MIMICS, **artifacts.MIMICS},
    panels=lambda anatomy, record: panels(with_copies_hidden(anatomy, record), record),
    signature=lambda found: identity.fold_signature(found.image, found.brain, found.fit, found.template),
    group_findings=identity.different_people,
    weights=_weights,
    memory_gb=_memory_gb,
    default_model=SHIPPED / "adult_verdict",
    outside_model=outside_model,
)
