"""The part of a stack that a metric is taken over."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bidsqc.core.errors import Undefined
from bidsqc.fetal.stack import Stack


@dataclass(frozen=True)
class Region:
    """The field of view or the box around the brain, with all its slices or the middle third."""

    cropped: bool  # to the box around the mask
    # FetMRQC has two middle thirds: some metrics leave out the last slice, and others keep it.
    slices: Literal["all", "third", "third_with_end"]

    def __str__(self) -> str:
        whole = "the brain's box" if self.cropped else "the field of view"
        return f"all slices of {whole}" if self.slices == "all" else f"the middle third of {whole}"

    def index(self, stack: Stack) -> tuple[slice, ...]:
        rows, columns, slices = stack.box if self.cropped else (slice(0, size) for size in stack.brain.shape)
        if self.slices == "all":
            return rows, columns, slices
        count = slices.stop - slices.start
        first = int(count // 2 - count / 6)
        stop = min(int(count // 2 + count / 6) + (self.slices == "third_with_end"), count)
        return rows, columns, slice(slices.start + max(first, 0), slices.start + stop)

    def cut(self, stack: Stack) -> tuple[np.ndarray, np.ndarray]:
        index = self.index(stack)
        if not stack.brain[index].size:
            raise Undefined(f"{self} holds no slice")
        return stack.image.data[index].astype(np.float64), stack.brain[index]


BOX = Region(cropped=True, slices="all")
BOX_THIRD = Region(cropped=True, slices="third")
BOX_THIRD_WITH_END = Region(cropped=True, slices="third_with_end")
VIEW = Region(cropped=False, slices="all")
VIEW_THIRD = Region(cropped=False, slices="third")


def require_brain(mask: np.ndarray) -> None:
    if not mask.any():
        raise Undefined("the mask is empty in the middle third of the slices")
