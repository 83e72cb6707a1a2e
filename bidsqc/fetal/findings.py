"""A stack's faults in words: what was seen, in which slices, and what to do about it."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import apply_affine

from bidsqc.core.findings import SEVERITY, Finding, Point, worst_first
from bidsqc.core.metric import Measurement
from bidsqc.fetal import faults, quality_scores
from bidsqc.fetal.stack import MaskDoubt, Stack

MOST_LISTED = 12  # slice numbers in a message
REPEAT = "Prefer another stack in this plane, or repeat it when the fetus is still."
ADVICE = {
    "motion": REPEAT,
    "lost_slices": "Reconstruct without them, or repeat the stack if they are many.",
    "blurred": REPEAT,
    "brain_cut": "Repeat the stack centred on the brain, unless another in this plane covers it.",
    "noisy": "Move the coil over the fetal head, or use thicker slices.",
    "shading": "Correct the bias field before reconstruction, or move the coil over the fetal head.",
}
ABOUT_THE_MASK: dict[MaskDoubt, Finding] = {
    "unseen": Finding(
        SEVERITY["mild"],
        "bidsqc recognises no brain under the given mask, and used it as it is. Look at its outline.",
    ),
    "disputed": Finding(
        SEVERITY["moderate"],
        "The given mask covers the brain that bidsqc finds only in part, or far more than it, and was used "
        "as it is. Look at its outline; it may be another stack's.",
    ),
    "twins": Finding(
        SEVERITY["moderate"],
        "Two fetal brains are in view, and the larger was measured. Check that it is the same twin in every "
        "stack, or choose one with `--masks`.",
    ),
    "postnatal": Finding(
        SEVERITY["moderate"],
        "The image has the outline of a head in air, so what was measured may be part of a child's or an "
        "adult's brain. If it is, use `--profile adult`; if it is a fetus, give a mask with `--masks`.",
    ),
}


def stack_findings(stack: Stack, measured: Measurement) -> dict[str, Finding]:
    """By flag: one for each graded metric that is at least mild, and any doubt about the mask."""
    found = {"mask_unconfirmed": ABOUT_THE_MASK[stack.mask_doubt]} if stack.mask_doubt else {}
    for metric in (*quality_scores.METRICS, *faults.METRICS):
        if metric.grading and (value := measured.values.get(metric.name)) is not None:
            flag, severity = metric.grading.flag, metric.severity(value, stack.limits)
            if severity >= SEVERITY["mild"]:
                seen, slices = _seen(flag, value, measured)
                found[flag] = Finding(severity, f"{seen}. {ADVICE[flag]}", _place(stack, slices))
    return worst_first(found)


def _seen(flag: str, value: float, measured: Measurement) -> tuple[str, list[int]]:
    """What a metric's value means, and the slices that it is about."""
    if kinds := {"motion": ("displaced", "blurred"), "lost_slices": ("dark",)}.get(flag):
        slices = {kind: measured.details[f"{kind}_slices"] for kind in kinds}
        if counted := [_counted(kind, numbers) for kind, numbers in slices.items() if numbers]:
            return " and ".join(counted), sorted(number for each in slices.values() for number in each)
    return {
        "motion": "Many slices fit their neighbours a little less well than they should",
        "lost_slices": "Many slices are somewhat darker than their neighbours",
        "blurred": "The slices are blurred throughout",
        "brain_cut": f"The stack ends where the brain still has {value:.0%} of its largest section",
        "noisy": f"The noise is {value:.0%} of the brain's signal",
        "shading": "The signal falls steeply from one side of the brain to the other",
    }[flag], []


def _counted(kind: str, numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:MOST_LISTED])) + ", …" * (len(numbers) > MOST_LISTED)
    return f"{len(numbers)} {kind} slice{'s' * (len(numbers) > 1)} ({listed})"


def _place(stack: Stack, slices: Sequence[int]) -> Point | None:
    """The middle of the brain's box, in the middle one of these slices."""
    if not slices:
        return None
    row, column = ((side.start + side.stop - 1) / 2 for side in stack.box[:2])
    x, y, z = np.round(apply_affine(stack.image.affine, [row, column, slices[len(slices) // 2]]), 1).tolist()
    return x, y, z
