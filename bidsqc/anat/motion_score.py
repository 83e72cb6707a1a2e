"""The motion score of a structural scan, and its finding. Torch is imported only once a scan is scored."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bidsqc.anat.anatomy import Anatomy
from bidsqc.anat.places import place_at
from bidsqc.core.errors import Undefined
from bidsqc.core.metric import Measurement, Metric, graded
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.motion.scale import GRADING, RIPPLE_WEIGHTS, WEIGHTS_FILE, score_of

if TYPE_CHECKING:
    import torch

    from bidsqc.motion.model import StudyModel

MOTION_METRIC = Metric(
    "motion_score",
    f"How strongly head motion rippled the brain and doubled its edges: 0 is still, and from "
    f"{GRADING.moderate} the ripples can be seen.",
    family="Artifacts",
    source="bidsqc",
    better="lower",
    comparable=False,
    note="From a network trained on simulated motion. The grades have met real motion in T1w scans only.",
    grading=GRADING,
    when_high="the image shows signs of head motion",
    headline="Motion score",
)


def methods(scan: Scan, settings: MeasurementSettings) -> str:
    shipped = (
        "Head motion was scored within the brain by a convolutional network trained on motion simulated in "
        "k-space (Shaw et al. 2019)."
    )
    study = (
        " Slight motion in 3D T1w scans was scored by a network fitted to the study's range of motion, "
        "which was found by adversarial Bayesian optimisation (Butskova et al. 2021)."
    )
    return shipped + study if settings.motion_model and scan.suffix == "T1w" else shipped


def score(scan: Scan, anatomy: Anatomy, settings: MeasurementSettings) -> Measurement:
    from bidsqc.core.device import torch_device
    from bidsqc.motion.ripples import find_ripples

    image, device = anatomy.image, torch_device(settings.device)
    try:
        ripples = find_ripples(image.data, anatomy.brain, image.spacing, device)
    except Undefined as reason:
        return Measurement(missing={MOTION_METRIC.name: str(reason)})
    value, details = score_of(ripples.mean_share), dict[str, Any]()
    if settings.motion_model:
        value, details = _by_study_model(scan, anatomy, value, settings.motion_model, device)
    place = place_at(ripples.strongest_mm, image, anatomy.fit, anatomy.template)
    seen = f"ripples from head motion lie over the brain, most of all in {place.words} (score {value:.2f})"
    return graded(MOTION_METRIC, value, seen, place.world_mm) | Measurement(details=details)


def weights(settings: MeasurementSettings) -> list[Path]:
    """The files that the score depends on. Raises if the user's model cannot be used."""
    if settings.motion_model is None:
        return [RIPPLE_WEIGHTS]
    import torch

    _study_model(settings.motion_model, torch.device("cpu"))
    return [RIPPLE_WEIGHTS, settings.motion_model / WEIGHTS_FILE]


def _by_study_model(
    scan: Scan, anatomy: Anatomy, shipped: float, folder: Path, device: "torch.device"
) -> tuple[float, dict[str, Any]]:
    """The score, given the shipped network's, and details that say which of the two models gave it."""
    from bidsqc.motion.head import Head
    from bidsqc.motion.model import COARSEST_MM

    is_3d = anatomy.image.spacing.max() <= COARSEST_MM and scan.metadata.get("MRAcquisitionType") != "2D"
    if scan.suffix != "T1w" or not is_3d:
        return shipped, {"motion_model": "shipped, since the study's is for 3D T1w scans"}
    head = Head.around_brain(anatomy.image, anatomy.brain).to(device)
    result = _study_model(folder, device).score(head, shipped)
    source = "shipped, since the motion is outside the study's range" if result.beyond_range else "study"
    return result.mm, {"motion_model": source, "motion_level": result.level}


def _study_model(folder: Path, device: "torch.device") -> "StudyModel":
    path = folder / WEIGHTS_FILE
    return _loaded(folder, device, path.stat().st_mtime_ns if path.is_file() else None)


@functools.lru_cache(maxsize=2)
def _loaded(folder: Path, device: "torch.device", _written: int | None) -> "StudyModel":
    from bidsqc.motion.model import StudyModel

    return StudyModel.load(folder, device)
