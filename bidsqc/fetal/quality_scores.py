"""Slice-wise and stack-wise quality from the network that was trained on simulated damage."""

from functools import partial

import numpy as np

from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric
from bidsqc.core.settings import Device
from bidsqc.fetal.stack import Stack

_score = partial(
    Metric,
    family="Learned from simulation",
    source="bidsqc",
    note="From a network trained on simulation, not on people's ratings.",
)
METRICS = (
    _score(
        "slice_motion",
        "Share of the brain's slices that motion displaced or blurred",
        better="lower",
        grading=Grading("motion", 0.0, 0.11, 0.23, 0.44),
    ),
    _score(
        "sim_slice_quality",
        "Share of the slices that are neither dark, blurred nor displaced",
        better="higher",
    ),
    _score("sim_stack_quality", "Quality of the stack as a whole, from 0 to 1", better="higher"),
)


def score_slices(stack: Stack, device: Device) -> Measurement:
    """METRICS, with the numbers of the displaced, the blurred and all the bad slices as details."""
    from bidsqc.fetal.descriptors import describe  # these load PyTorch, which the group level does without
    from bidsqc.fetal.networks import predict_damage

    slices = stack.tidy.slices
    if slices.usual:
        of_slices, severity = predict_damage(describe(stack.tidy), device)
    else:  # the descriptors are relative to the brain's signal, and there is none
        of_slices, severity = np.zeros((2, len(slices.loss))), 1.0
    displaced, blurred = of_slices * (1 - slices.loss)  # a dark slice counts as dark alone
    moved = np.maximum(displaced, blurred)
    values = {
        "slice_motion": slices.share(moved),
        "sim_slice_quality": 1 - slices.share(moved + slices.loss),
        "sim_stack_quality": 1 - severity,
    }
    damage = {
        "displaced_slices": displaced * (blurred <= 0.5),
        "blurred_slices": blurred,
        "bad_slices": np.maximum(moved, slices.loss),
    }
    return Measurement(
        values, details={key: stack.slice_numbers(slices.damaged(each)) for key, each in damage.items()}
    )
