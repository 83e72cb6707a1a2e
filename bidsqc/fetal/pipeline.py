"""What T2-weighted stacks of the fetal brain run."""

import math
from functools import partial

import numpy as np

from bidsqc.bids.loading import load_volume
from bidsqc.core.metric import Measurement
from bidsqc.core.pipeline import Loaded, Pipeline, Step, StepResult
from bidsqc.core.resources import side_by_side
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.fetal import MASK_WEIGHTS, QUALITY_WEIGHTS, faults, quality_scores
from bidsqc.fetal.fetmrqc import catalogue
from bidsqc.fetal.findings import stack_findings
from bidsqc.fetal.panels import stack_panels
from bidsqc.fetal.selection import select_stacks
from bidsqc.fetal.stack import Stack, in_slices

LIBRARIES_GB, BYTES_PER_VOXEL = 0.5, 34
MASK_METHODS = (
    "The fetal brain was found slice by slice with a U-Net trained on simulated heads and four real fetuses."
)
METRICS_METHODS = (
    "The 74 image and mask metrics of FetMRQC (Sanchez et al. 2023) were computed, with unit-free "
    "measures of slice dropout, displacement, coverage, sharpness, noise and shading."
)
SCORE_METHODS = "A network trained on simulated damage marked the displaced and the blurred slices."


def find_fetal_brain(loaded: Loaded[Volume], settings: MeasurementSettings) -> StepResult:
    """The mask, with any doubt about it and the redrawn form of a given one."""
    from bidsqc.fetal.preparation import prepare  # it loads PyTorch, which the group level does without

    stack = prepare(loaded.scan, loaded.image, loaded.given_mask, settings)
    arrays = {"doubt": np.array(stack.mask_doubt or "")}
    if stack.redrawn is not None:
        arrays["redrawn"] = np.packbits(stack.redrawn)
    return StepResult(stack.brain_mask, arrays)


def as_stack(loaded: Loaded[Volume], mask: StepResult, _: StepResult, settings: MeasurementSettings) -> Stack:
    """The Stack that the later steps share, from what `find_fetal_brain` handed on."""
    assert mask.labels is not None
    image = in_slices(loaded.scan, loaded.image, loaded.image)
    brain = mask.labels.ordered_like(image.affine).data.astype(bool)
    redrawn = mask.arrays.get("redrawn")
    if redrawn is not None:
        redrawn = np.unpackbits(redrawn, count=brain.size).reshape(brain.shape).astype(bool)
    return Stack(image, brain, mask.arrays["doubt"].item() or None, redrawn, settings.limits)


def measure_stack(scan: Scan, stack: Stack) -> Measurement:
    """FetMRQC's metrics, the fault metrics, and the slices' normal in RAS coordinates."""
    normal = np.cross(*stack.image.affine[:3, :2].T)
    details = {"slice_normal": (normal / np.linalg.norm(normal)).round(4).tolist()}
    fetmrqc, own = side_by_side(
        partial(catalogue.measure_fetmrqc, stack), partial(faults.measure_faults, stack)
    )
    return own | fetmrqc | Measurement(details=details)


def score_stack(scan: Scan, stack: Stack, settings: MeasurementSettings) -> Measurement:
    return quality_scores.score_slices(stack, settings.device)


def find_faults(scan: Scan, stack: Stack, measured: Measurement) -> Measurement:
    return measured | Measurement(findings=stack_findings(stack, measured))


STACKS = Pipeline(
    metrics=(*quality_scores.METRICS, *faults.METRICS, *catalogue.METRICS),
    metrics_version=2,
    load=load_volume,
    find_brain=Step(
        "brain_mask",
        find_fetal_brain,
        lambda scan, _: "The brain was taken from a given mask." if scan.mask_path else MASK_METHODS,
    ),
    prepare=as_stack,
    measure=Step("metrics", measure_stack, METRICS_METHODS),
    score=Step("slice_quality", score_stack, SCORE_METHODS),
    find_faults=Step("findings", find_faults),
    panels=stack_panels,
    weights=lambda settings: (MASK_WEIGHTS, QUALITY_WEIGHTS),
    memory_gb=lambda shape: LIBRARIES_GB + BYTES_PER_VOXEL * math.prod(shape[:3]) / 2**30,
    group_extras=select_stacks,
)
