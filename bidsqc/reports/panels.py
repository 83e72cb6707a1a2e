"""What a profile hands to a scan's page: its pictures, and what raters are asked about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bidsqc.reports.slices import Series

SCRUBBER_STEP_MM = 3.0


@dataclass(frozen=True)
class Outline:
    label: str
    colour: str
    shown: bool = False  # when the page opens


BRAIN_OUTLINE = Outline("Brain mask", "#ffc53d", shown=True)


@dataclass(frozen=True)
class Mosaic:
    title: str
    text: str
    rows: Sequence[tuple[Series, Sequence[int]]]  # each series with the positions in it to show


@dataclass(frozen=True)
class BadSlices:
    """The slices of the first view that a model finds bad. Raters may mark their own."""

    indices: Sequence[int]
    caveat: str


@dataclass(frozen=True)
class Panels:
    views: Sequence[Series]  # side by side on the first screen, each with a scrubber
    sides_note: str  # whose left and right the letters give
    mosaics: Sequence[Mosaic]
    outlines: Sequence[Outline]  # in the order of their bits in each series' masks
    thumbnail: bytes  # JPEG
    artifact_tags: Mapping[str, str]  # the label for each stored name
    bad_slices: BadSlices | None = None  # for stacks of slices, whose raters also grade motion and bias


def outline_bits(*masks: np.ndarray, first: int = 0) -> np.ndarray:
    """The masks as one uint8 array, for the outlines from number `first` on."""
    bits = np.zeros(masks[0].shape, np.uint8)
    for bit, mask in enumerate(masks, first):
        bits |= mask.astype(np.uint8) << bit
    return bits
