"""From a stored image, and perhaps the user's mask, to a Stack that is fit to be measured."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from bidsqc.core.errors import DataError, NoBrainFound
from bidsqc.core.grids import bounding_box
from bidsqc.core.scan import Scan
from bidsqc.core.settings import Device, MeasurementSettings
from bidsqc.core.silhouette import Silhouette
from bidsqc.core.volume import Volume
from bidsqc.fetal.brain_mask import FEWEST_SLICES, find_brains, outline_near
from bidsqc.fetal.stack import MaskDoubt, Stack, in_slices, turned_upright

WIDEST_VIEW_MM = 800
MOST_SLICES = 200  # every pair of them is compared
LARGEST_MASK_ML = 900  # twice a brain at term, and less than an adult's
# People draw tightly or loosely. Two masks agree if the smaller lies mostly in the larger.
CONTAINED, MOST_VOLUME_RATIO = 0.75, 3.0
ELSEWHERE = 0.15  # a given mask that shares less than this of the smaller of the two lies off the brain
RIM_MM = 4.0  # how far styles of drawing differ: on the cortex, at the inner skull, or around the scalp
ADVICE = "Correct it, or remove it so that bidsqc finds the brain."


def prepare(scan: Scan, image: Volume, mask: Volume | None, settings: MeasurementSettings) -> Stack:
    """The stack with the given mask, or else with the network's. Raises DataError if neither will do."""
    widest = (image.spacing * image.data.shape).max()
    if widest > WIDEST_VIEW_MM:
        raise DataError(
            f"The header gives a field of view of {widest:.0f} mm, past the limit of {WIDEST_VIEW_MM}."
        )
    stored, image = image, in_slices(scan, image, image)
    if mask is None:
        turned = turned_upright(image)
        largest, *others = find_brains(turned, settings.device)
        brain = turned.with_data(largest).ordered_like(image.affine).data
        postnatal = Silhouette(turned).is_head_in_air()  # a cerebellum can pass for a whole fetal brain
        stack = Stack(image, brain, "postnatal" if postnatal else "twins" if others else None)
    else:
        stack = Stack(image, in_slices(scan, stored, mask).data.astype(bool))
        _check_size(stack.brain, image.spacing)
    if (slices := stack.box[2].stop - stack.box[2].start) > MOST_SLICES:
        raise DataError(f"The brain spans {slices} slices, past the limit of {MOST_SLICES} for a stack.")
    return stack if mask is None else _compared(stack, settings.device)


def _check_size(brain: np.ndarray, spacing: np.ndarray) -> None:
    slices, millilitres = brain.any(axis=(0, 1)).sum(), brain.sum() * spacing.prod() / 1000
    if slices < FEWEST_SLICES:
        raise DataError(
            f"The mask covers {slices} of the stack's {brain.shape[2]} slices, and at least {FEWEST_SLICES} "
            f"are needed. {ADVICE}"
        )
    if millilitres > LARGEST_MASK_ML:
        raise DataError(f"The mask holds {millilitres:.0f} ml, which is too much for a fetal brain. {ADVICE}")


def _compared(stack: Stack, device: Device) -> Stack:
    """A stack with a given mask, and what the network makes of that mask. The mask itself stays as it is."""
    tidy = stack.tidy
    near, _ = outline_near(tidy.image, tidy.brain, device)
    if not _agree(tidy.brain, near):
        return replace(stack, mask_doubt=_doubt(tidy, near, device))
    redrawn = tidy.image.with_data(_with_rim_of(tidy.brain, near, tidy.image.spacing))
    return replace(stack, redrawn=redrawn.ordered_like(stack.image.affine).data)


def _with_rim_of(given: np.ndarray, found: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """`found` within RIM_MM of the given mask's surface, and the given mask everywhere else."""
    box, result = bounding_box(given, np.ceil(RIM_MM / spacing)), given.copy()
    depth, distance = (ndimage.distance_transform_edt(each, spacing) for each in (given[box], ~given[box]))
    result[box] = np.where(depth + distance <= RIM_MM, found[box], given[box])
    return result


def _doubt(stack: Stack, near: np.ndarray, device: Device) -> MaskDoubt | None:
    """Why a given mask differs from the network's `near` it. Raises DataError if it is off the brain."""
    try:
        brains = find_brains(stack.image, device)
    except NoBrainFound:
        # A brain that lost its signal leaves noise behind. Only padding is exactly zero.
        if stack.image.data.any() and not stack.image.data[stack.brain].any():
            raise DataError(f"The mask lies where the stack is blank. {ADVICE}") from None
        return "unseen"
    if any(_agree(stack.brain, brain) for brain in brains):
        return None
    if max(_shared(stack.brain, each) for each in (near, *brains)) < ELSEWHERE:
        raise DataError(f"The mask lies beside the brain in this stack. Is it another stack's? {ADVICE}")
    return "disputed"


def _agree(given: np.ndarray, found: np.ndarray) -> bool:
    alike = 1 / MOST_VOLUME_RATIO < found.sum() / given.sum() < MOST_VOLUME_RATIO
    return bool(alike) and _shared(given, found) >= CONTAINED


def _shared(given: np.ndarray, found: np.ndarray) -> float:
    """The share of the smaller mask that lies in the larger."""
    return float((given & found).sum() / max(min(given.sum(), found.sum()), 1))
