"""Finding the brain and how it lies, however damaged the scan, and refusing what is not one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy import linalg

from bidsqc.anat.background import Surroundings, survey
from bidsqc.anat.brain_mask import network_mask, posed_network_mask
from bidsqc.anat.pose import RIGHT_ANGLES, likely_poses
from bidsqc.anat.registration import Fit, Registration, standard_positions
from bidsqc.anat.template import Template
from bidsqc.core import grids
from bidsqc.core.errors import DataError, NoBrainFound
from bidsqc.core.settings import Device
from bidsqc.core.silhouette import ADULT_RADIUS_MM, Silhouette
from bidsqc.core.volume import Volume

BRAIN_ML = (100.0, 3000.0)  # what a mask may hold; a slab holds only part of a brain
SIZES = (0.3, 1.7)  # of the whole brain, relative to the template's
# The network draws a brain in anything. In the wrong orientation, in noise and in a mother's body its
# mask overlaps the template's by 0.94 at most, and the likeness within it stays under 0.2.
MIN_OVERLAP, SURE_OVERLAP = 0.88, 0.945
MIN_LIKENESS, SURE_LIKENESS = 0.25, 0.35
MAX_UNSEEN = 0.15  # of a brain that is known by its outline alone
SHELLS_MM = (0, 3, 6, 9, 12, 16, 20, 26, 40)  # around the brain: the skull lies in the first four
SKULL_DIP = 0.08  # of the brain's intensity; heavy noise leaves little more
SMALL_HEAD = 0.8  # of an adult's radius
POSES_TRIED = 2
CLEAR_GAIN = 0.05  # in merit, before a later candidate displaces an earlier one
UPRIGHT = np.eye(3)
FETAL_ADVICE = "It looks like a fetal stack: if it is one, use `--profile fetal`."
INFANT_ADVICE = "For a newborn, give an infant's template, such as `--template MNIInfant:cohort-1`."

Candidate = tuple[np.ndarray, Sequence[np.ndarray]]  # a mask, and the rotations to register it from


@dataclass(frozen=True, eq=False)
class Located:
    """A brain mask, what lies around it, and the template's fit to it."""

    brain: np.ndarray
    around: Surroundings
    fit: Fit


def is_confirmed(fit: Fit) -> bool:
    """Whether the mask has a brain's shape, and the image within it shows a brain's anatomy."""
    return fit.overlap > MIN_OVERLAP and fit.likeness > MIN_LIKENESS


def is_sure(fit: Fit) -> bool:
    """Whether no other mask or orientation could fit better."""
    return fit.overlap > SURE_OVERLAP and fit.likeness > SURE_LIKENESS


def locate(
    image: Volume, suffix: str, given: np.ndarray | None, template: Template, device: Device
) -> Located:
    """The brain of an image in RAS order: the user's mask if one is given, or else the network's.

    Where damage hides its anatomy, it is known by its outline, and `is_confirmed` is false of its fit.
    """
    if given is not None:
        _check_given(image, given)
    tried = []
    for brain, rotations in _candidates(image, suffix, given, template, device):
        if could_be_brain(image, brain):
            tried.append(_register(image, brain, template, rotations))
            if is_sure(tried[-1].fit) or _has_a_sure_shape(tried[-1].fit):
                break
    best = None
    for found in tried:
        if is_confirmed(found.fit) and (best is None or _merit(found.fit) > _merit(best.fit) + CLEAR_GAIN):
            best = found
    outlined = (
        each
        for each in sorted(tried, key=lambda each: not _has_a_sure_shape(each.fit))
        if _has_a_brains_outline(each, template, given is not None)
    )
    best = best or next(outlined, None)
    if best and SIZES[0] < best.fit.size < SIZES[1]:
        return best
    raise _refusal(image, best, given is not None)


def _has_a_sure_shape(fit: Fit) -> bool:
    """Whether the mask's shape alone settles how the brain lies."""
    return fit.overlap > SURE_OVERLAP and fit.unseen < MAX_UNSEEN


def _merit(fit: Fit) -> float:
    return fit.overlap + fit.likeness


def _candidates(
    image: Volume, suffix: str, given: np.ndarray | None, template: Template, device: Device
) -> Iterator[Candidate]:
    """Each is made only when asked for, and nearly every scan needs only the first."""
    if given is not None:
        yield given, [UPRIGHT]
        yield given, _lengthwise_turns(given, image.spacing)
        return
    # The network knows only adult heads that fill their image, so it is shown a view in which this one does.
    wide = (image.spacing * image.data.shape).max() > grids.WIDE_MM
    if not wide:
        yield network_mask(image, device), [UPRIGHT]
    silhouette = Silhouette(image)
    centre, radius = silhouette.largest_ball
    zoom = radius / ADULT_RADIUS_MM if 0 < radius < SMALL_HEAD * ADULT_RADIUS_MM else 1.0
    if (stripped := silhouette.stripped_brain()) is not None:
        yield stripped, _lengthwise_turns(stripped, image.spacing)
    if wide or zoom < 1:
        yield posed_network_mask(image, from_matvec(zoom * UPRIGHT, centre), device), [UPRIGHT]
    if wide:
        yield network_mask(image, device), [UPRIGHT]
    for pose in likely_poses(image, template, suffix, POSES_TRIED):
        yield posed_network_mask(image, pose, device), [pose[:3, :3]]


def _lengthwise_turns(mask: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    """The eight right-angled turns that lay a brain's length along the mask's."""
    longest = np.argmax([each.stop - each.start for each in grids.bounding_box(mask)] * spacing)
    return [turn for turn in RIGHT_ANGLES if turn[longest, 1]]


def _millilitres(image: Volume, mask: np.ndarray) -> float:
    return float(np.count_nonzero(mask) * image.spacing.prod() / 1000)


def could_be_brain(image: Volume, mask: np.ndarray) -> bool:
    """Whether a mask has a brain's volume, and holds mostly signal."""
    sample = grids.strided(image.spacing, 4.0)
    values = image.data[sample][mask[sample]]
    return BRAIN_ML[0] < _millilitres(image, mask) < BRAIN_ML[1] and 2 * np.sum(values > 0) > len(values)


def _check_given(image: Volume, mask: np.ndarray) -> None:
    if not mask.any():
        raise DataError("The mask from --masks is empty.")
    if not could_be_brain(image, mask):
        raise DataError(
            f"The mask from --masks holds {_millilitres(image, mask):.0f} ml, "
            f"and cannot be this scan's adult brain. {_mask_advice(image)}"
        )


def _mask_advice(image: Volume) -> str:
    return FETAL_ADVICE if Silhouette(image).looks_fetal() else "Check that it belongs to this scan."


def _register(
    image: Volume, brain: np.ndarray, template: Template, rotations: Sequence[np.ndarray]
) -> Located:
    around = survey(image, brain)
    registration = Registration(around.small, around.brain, around.seen, around.spacing, template)
    return Located(brain, around, max(map(registration.fit, rotations), key=_merit))


def _has_a_brains_outline(found: Located, template: Template, given: bool) -> bool:
    """By the mask's shape alone, or by a fair shape within a dark skull, a bright scalp and then air."""
    fit, around = found.fit, found.around
    if _has_a_sure_shape(fit) or (given and fit.overlap > MIN_OVERLAP):
        return True
    if fit.overlap < MIN_OVERLAP or fit.unseen > MAX_UNSEEN:
        return False
    above_face = standard_positions(fit, template, around.small.shape, around.spacing)[2] > 0
    shells = np.searchsorted(SHELLS_MM, around.distance[above_face])
    counts = np.bincount(shells, minlength=len(SHELLS_MM) + 1)[: len(SHELLS_MM)]
    if not counts.all():
        return False
    brain, *profile = np.bincount(shells, around.small[above_face])[: len(SHELLS_MM)] / counts
    skull = int(np.argmin(profile[:4]))
    brighter = min(brain, max(profile[skull:-2])) > profile[skull] + SKULL_DIP
    return bool(brighter and profile[-1] < profile[skull] + SKULL_DIP / 2)


def _refusal(image: Volume, best: Located | None, given: bool) -> DataError:
    """The error for an image without a brain, or with one of the wrong size."""
    fetal = Silhouette(image).looks_fetal()
    if best is None and given:
        return DataError(
            f"The mask from --masks lacks the size or shape of an adult brain. {_mask_advice(image)}"
        )
    if best is None:
        advice = FETAL_ADVICE if fetal else "Check that the file holds a head, or give a mask with `--masks`."
        return NoBrainFound(f"No adult brain was found in the image. {advice}")
    found = f"The brain holds {_millilitres(image, best.brain):.0f} ml, {best.fit.size:.0%} of the template's"
    if best.fit.size > 1:
        return DataError(f"{found}, and is too large for it. Check `--template` and the header's voxel size.")
    advice = f"{FETAL_ADVICE} {INFANT_ADVICE}" if fetal else INFANT_ADVICE
    return DataError(f"{found}, and is too small for it. {advice} Otherwise check the header's voxel size.")


def turn_of(image: Volume, fit: Fit) -> np.ndarray:
    """The head's rotation in the world: its columns are where its right, front and top point."""
    return linalg.polar(image.affine[:3, :3] / image.spacing)[0] @ fit.rotation
