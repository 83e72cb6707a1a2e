"""Slice-wise and stack-wise quality from the network that was trained on simulated damage."""

import numpy as np
import torch
from nibabel.orientations import io_orientation

from bidsqc.core.device import torch_device
from bidsqc.core.metric import Measurement, Metric
from bidsqc.core.settings import Device
from bidsqc.fetal.networks import MIRRORS, QualityNetwork, as_slices, centred, resized, shipped_network
from bidsqc.fetal.stack import Stack, bounding_box

BRIGHTEST = 4.0
BAD_SLICE = 0.5
NOTE = "From a network trained on simulation, not on people's ratings."
METRICS = tuple(
    Metric(name, meaning, "Learned from simulation", "bidsqc", better="higher", note=NOTE)
    for name, meaning in (
        ("sim_slice_quality", "Share of the slices that are neither dark, blurred nor displaced"),
        ("sim_stack_quality", "Quality of the stack as a whole, from 0 to 1"),
    )
)


def score(stack: Stack, device: Device) -> Measurement:
    tidy = stack.tidied()
    slices = network_input(tidy).to(torch_device(device))
    network = shipped_network(QualityNetwork, device)
    with torch.inference_mode():
        views = [network(slices.flip(axes), [len(slices)]) for axes in MIRRORS]
    of_slices, of_stack = (
        torch.stack(each).sigmoid().mean(dim=0).cpu().numpy() for each in zip(*views, strict=True)
    )

    stored = np.arange(stack.brain.shape[2])[:: int(io_orientation(stack.image.affine)[2, 1])]
    return Measurement(
        {"sim_slice_quality": 1 - float(of_slices.mean()), "sim_stack_quality": 1 - float(of_stack[0])},
        details={"bad_slices": sorted(stored[tidy.box[2]][of_slices > BAD_SLICE].tolist())},
    )


def network_input(stack: Stack) -> torch.Tensor:
    """Image and mask of each slice from the first with brain to the last, free of the scanner's scale."""
    box = bounding_box(stack.brain, np.array([2, 2, 0]))
    image, brain = stack.image.data[box], stack.brain[box]
    level = np.percentile(np.abs(image[brain]), 75) or np.abs(image).max() or 1
    slices = torch.cat([as_slices(image / level).clamp(0, BRIGHTEST), as_slices(brain)], dim=1)
    size = QualityNetwork.SIZE
    return centred(resized(slices, stack.image.spacing, QualityNetwork.PIXEL_MM), size, size)
