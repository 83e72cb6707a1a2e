"""How much N4 changes a stack. The field is fitted once, on a shrunken grid around the brain."""

import numpy as np

from bidsqc.core.errors import Undefined
from bidsqc.core.grids import resize, resize_mask
from bidsqc.core.n4 import n4_log_field
from bidsqc.fetal.fetmrqc.regions import Region, require_brain
from bidsqc.fetal.stack import Stack

GRID_MM = 4.0
ITERATIONS = (25, 25)  # two levels over the brain give the knot spacing of four over an abdomen
WIENER_NOISE = 0.11  # as in FetMRQC
FEWEST_VOXELS = 50


class BiasField:
    """One stack's N4 field, which the three bias metrics share."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._field = _fit(stack)

    def change(self, region: Region, in_brain: bool) -> float:
        """The mean absolute correction over the mean absolute intensity."""
        if self._field is None:
            raise Undefined("too little of the brain holds signal to fit a bias field")
        index = region.index(self._stack)
        image, field, mask = (
            each[index] for each in (self._stack.image.data, self._field, self._stack.brain)
        )
        if in_brain:
            require_brain(mask)
            image, field = image[mask], field[mask]
        if not image.any():
            raise Undefined("the brain holds no signal")
        return np.abs(image - image / field).mean(dtype=float) / np.abs(image).mean(dtype=float)


def _fit(stack: Stack) -> np.ndarray | None:
    """The field on the stack's grid, with a geometric mean of 1 in the brain. None without enough signal."""
    box, spacing = stack.box, stack.image.spacing
    image = stack.image.data[box].astype(np.float32)
    lit = stack.brain[box] & (image > 0)
    shrink = np.clip(np.round(GRID_MM / spacing), 1, np.maximum(np.array(image.shape) // 4, 1)).astype(int)
    coarse = (image.shape // shrink).tolist()
    samples, usable = resize_mask(image, coarse).astype(np.float64), resize_mask(lit, coarse)
    if min(image.shape) < 2 or usable.sum() < FEWEST_VOXELS or not np.ptp(samples[usable]):
        return None
    log_field = resize(n4_log_field(samples, usable, ITERATIONS, WIENER_NOISE), image.shape)
    field = np.exp(log_field - log_field[lit].mean())  # N4's overall gain drifts with every iteration
    outside = [(side.start, size - side.stop) for side, size in zip(box, stack.brain.shape, strict=True)]
    return np.pad(field, outside, mode="edge")
