"""Slice-wise and stack-wise quality from the network that was trained on simulated damage."""

import numpy as np
import torch

from bidsqc.fetal.networks import QualityNetwork, as_slices, centred, resized
from bidsqc.fetal.stack import Stack, bounding_box

BRIGHTEST = 4.0


def network_input(stack: Stack) -> torch.Tensor:
    """Image and mask of each slice from the first with brain to the last, free of the scanner's scale."""
    spacing = stack.image.spacing
    box = bounding_box(stack.brain, np.array([2, 2, 0]))
    image, brain = stack.image.data[box], stack.brain[box]
    level = np.percentile(np.abs(image[brain]), 75) or np.abs(image).max() or 1
    slices = torch.cat([as_slices(image / level).clamp(0, BRIGHTEST), as_slices(brain)], dim=1)
    size = QualityNetwork.SIZE
    return centred(resized(slices, spacing, QualityNetwork.PIXEL_MM), size, size)
