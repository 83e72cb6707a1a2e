"""How much N4 changes a stack. The field is fitted once, on a shrunken grid around the brain."""

import numpy as np
import SimpleITK as sitk

from bidsqc.core.errors import Undefined
from bidsqc.fetal.fetmrqc.regions import Region, require_brain
from bidsqc.fetal.stack import Stack

GRID_MM = 4.0
ITERATIONS = (25, 25)  # two levels over the brain give the knot spacing of four over an abdomen
FEWEST_VOXELS = 50


class BiasField:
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
    box, spacing = stack.box, stack.image.spacing
    image = stack.image.data[box].astype(np.float32)
    lit = stack.brain[box] & (image > 0)
    shrink = np.clip(np.round(GRID_MM / spacing), 1, np.maximum(np.array(image.shape) // 4, 1)).astype(int)
    full, mask = (sitk.GetImageFromArray(each.T) for each in (image, lit.astype(np.uint8)))
    for each in (full, mask):
        each.SetSpacing(spacing.tolist())
    small, small_mask = (sitk.Shrink(each, shrink.tolist()) for each in (full, mask))
    samples = sitk.GetArrayViewFromImage(small)[sitk.GetArrayViewFromImage(small_mask) > 0]
    if min(image.shape) < 2 or samples.size < FEWEST_VOXELS or not np.ptp(samples):
        return None
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations(ITERATIONS)
    n4.SetWienerFilterNoise(0.11)
    n4.SetConvergenceThreshold(1e-6)
    n4.Execute(small, small_mask)
    log_field = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(full)).T
    field = np.exp(log_field - log_field[lit].mean())  # N4's overall gain drifts with every iteration
    outside = [(side.start, size - side.stop) for side, size in zip(box, stack.brain.shape, strict=True)]
    return np.pad(field, outside, mode="edge")
