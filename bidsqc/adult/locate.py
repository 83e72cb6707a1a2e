"""Finding the brain and how it lies, and refusing what is not one."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy import linalg

from bidsqc.adult import grids
from bidsqc.adult.background import Surroundings, survey
from bidsqc.adult.brain_mask import find_brain
from bidsqc.adult.registration import Fit, Registration, merit
from bidsqc.adult.template import Template
from bidsqc.core.errors import DataError, NoBrainFound
from bidsqc.core.settings import Device
from bidsqc.core.volume import Volume

BRAIN_ML = (100.0, 3000.0)  # what a mask may hold; a slab holds only part of a brain
SIZES = (0.3, 1.7)  # of the whole brain, relative to the template's
SURE_LIKENESS = 0.5  # no wrong orientation fits this well
MIN_LIKENESS = 0.25
MIN_OVERLAP = 0.88
TURNED_DEGREES = 55.0
HINT = (
    "If it is a fetal stack, use `--profile fetal`; otherwise check the file, or give a mask with `--masks`."
)


@dataclass(frozen=True, eq=False)
class Located:
    brain: np.ndarray
    around: Surroundings
    fit: Fit

    @property
    def plausible(self) -> bool:
        fit = self.fit
        return SIZES[0] < fit.size < SIZES[1] and fit.overlap > MIN_OVERLAP and fit.likeness > MIN_LIKENESS

    @property
    def sure(self) -> bool:
        return self.plausible and self.fit.likeness > SURE_LIKENESS


def locate(image: Volume, given: np.ndarray | None, template: Template, device: Device) -> Located:
    """The brain of an image in RAS order: the user's mask if one is given, or else the network's."""
    brain = find_brain(image, device) if given is None else given
    _check_volume(image, brain, given is not None)
    found, registration = _register(image, brain, template, np.eye(3))
    if not found.sure:
        other = registration.fit_any_orientation()
        if merit(other) > merit(found.fit) + 0.05:
            found = Located(brain, found.around, other)
            if given is None and _degrees(other.rotation) > TURNED_DEGREES:
                # The network only knows upright heads.
                turned = Volume(image.data, from_matvec(other.rotation.T))
                upright = turned.to_ras()
                brain = upright.with_data(find_brain(upright, device)).ordered_like(turned.affine).data
                _check_volume(image, brain, given=False)
                found, _ = _register(image, brain, template, other.rotation)
    if given is None and not found.plausible:
        raise NoBrainFound(f"No adult brain was found: nothing in the image resembles the template. {HINT}")
    return found


def _check_volume(image: Volume, brain: np.ndarray, given: bool) -> None:
    millilitres = np.count_nonzero(brain) * image.spacing.prod() / 1000
    if given and not brain.any():
        raise DataError("The brain mask from --masks is empty.")
    if BRAIN_ML[0] < millilitres < BRAIN_ML[1] and 2 * np.count_nonzero(image.data[brain] > 0) > brain.sum():
        return
    if given:
        raise DataError(
            f"The mask from --masks holds {millilitres:.0f} ml, and does not cover an adult brain."
        )
    raise NoBrainFound(f"No adult brain was found: the likeliest region holds {millilitres:.0f} ml. {HINT}")


def _register(
    image: Volume, brain: np.ndarray, template: Template, rotation: np.ndarray
) -> tuple[Located, Registration]:
    around = survey(image, brain)
    inside = grids.resize(brain, around.small.shape)
    # Around a stripped brain, zeros say where it ends. Elsewhere they hide what was there.
    hidden = grids.opened((around.zeros > 0.99) & (inside < 0.5)) & (not around.stripped)
    registration = Registration(around.small, inside, ~hidden, around.spacing, template)
    return Located(brain, around, registration.fit(rotation)), registration


def _degrees(rotation: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1))))


def is_turned(image: Volume, fit: Fit) -> bool:
    """Whether the head lies further from the header's axes than anyone can lie in a scanner."""
    header = linalg.polar(image.affine[:3, :3] / image.spacing)[0]
    return _degrees(header @ fit.rotation) > TURNED_DEGREES
