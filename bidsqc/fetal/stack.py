"""A stack of slices with its brain mask."""

from dataclasses import dataclass

import numpy as np

from bidsqc.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Stack:
    """The stored voxels with the slice axis moved last. Nothing is flipped or resampled."""

    image: Volume
    brain: np.ndarray  # bool, on the grid of `image`, never empty
    mask_given: bool = True  # False when the network found the brain

    @property
    def brain_mask(self) -> Volume:
        return self.image.with_data(self.brain)

    @property
    def tissues(self) -> None:
        return None
