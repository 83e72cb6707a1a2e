"""A stack of slices with its brain mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from nibabel.orientations import io_orientation
from scipy import ndimage

from bidsqc.core.grids import bounding_box
from bidsqc.core.scan import Scan
from bidsqc.core.volume import Volume
from bidsqc.fetal.slices import CAP, BrainSlices

CLEARLY_THICKER = 1.5
SAME_SIZE = 0.01
SPECK = 0.01  # of the mask's largest part

# Under a given mask the network sees no brain, or sees it partly elsewhere. Without one, it found two
# brains, or found one in what looks like a head after birth.
MaskDoubt = Literal["unseen", "disputed", "twins", "postnatal"]


@dataclass(frozen=True, eq=False)
class Stack:
    """The stored voxels with the slice axis moved last. Nothing is flipped or resampled."""

    image: Volume
    brain: np.ndarray  # bool, on the grid of `image`, never empty
    mask_doubt: MaskDoubt | None = None
    redrawn: np.ndarray | None = None  # a given mask with its rim as the network draws it
    limits: Mapping[str, Sequence[float]] = field(default_factory=dict)  # a lab's own grades, by metric

    @property
    def brain_mask(self) -> Volume:
        return self.image.with_data(self.brain)

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """The tightest box around the brain."""
        return bounding_box(self.brain)

    @cached_property
    def tidy(self) -> "Stack":
        """What faults are measured on: upright, and without the mask's specks, caps or style of outline."""
        brain = turned_upright(
            self.image.with_data(self.brain if self.redrawn is None else self.redrawn)
        ).data.copy()
        box = bounding_box(brain)
        parts, _ = ndimage.label(brain[box])
        sizes = np.bincount(parts.ravel())
        brain[box] &= (sizes >= SPECK * sizes[1:].max())[parts]
        areas = brain.sum(axis=(0, 1))
        # Between the ends too: a scrap of outline in a ruined slice would make that slice count for nothing.
        brain[..., areas < CAP * areas.max()] = False
        return Stack(turned_upright(self.image), brain)

    @cached_property
    def slices(self) -> BrainSlices:
        return BrainSlices(self.image, self.brain)

    def slice_numbers(self, positions: np.ndarray) -> list[int]:
        """The numbers as stored, from 0, of the slices at these positions in `tidy.slices`."""
        stored = np.arange(self.brain.shape[2])[:: int(io_orientation(self.image.affine)[2, 1])]
        return sorted(stored[self.tidy.box[2]][positions].tolist())


def slice_axis(image: Volume, encoding_direction: object = None) -> int:
    """The axis across the slices. `encoding_direction` is the BIDS SliceEncodingDirection, if known."""
    spacing = image.spacing
    _, middle, thickest = np.sort(spacing)
    # A sidecar goes stale when a tool reorders the axes, so plainly thick slices outrank it.
    if thickest > CLEARLY_THICKER * middle:
        return int(spacing.argmax())
    if isinstance(encoding_direction, str) and encoding_direction[:1] in ("i", "j", "k"):
        return "ijk".index(encoding_direction[0])
    for sizes in (spacing, np.array(image.data.shape)):  # pixels are square, and so are most slices
        matches = np.isclose(sizes[:, None], sizes, rtol=SAME_SIZE).sum(axis=1)
        if sorted(matches) == [1, 2, 2]:
            return int(matches.argmin())
    return int(spacing.argmax()) if thickest > (1 + SAME_SIZE) * middle else 2


def slices_last(volume: Volume, axis: int) -> Volume:
    """The same voxels with `axis` moved last."""
    order = [each for each in range(3) if each != axis] + [axis]
    return Volume(np.ascontiguousarray(volume.data.transpose(order)), volume.affine[:, [*order, 3]])


def in_slices(scan: Scan, stored: Volume, volume: Volume) -> Volume:
    """A volume on the grid of the stored image, with that image's slice axis moved last."""
    return slices_last(volume, slice_axis(stored, scan.metadata.get("SliceEncodingDirection")))


def turned_upright(volume: Volume) -> Volume:
    """One axis order for all the ways to store the same slices. They stay along the last axis."""
    return slices_last(volume.to_ras(), int(io_orientation(volume.affine)[2, 0]))
