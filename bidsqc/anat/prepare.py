"""From a structural scan's voxels to its masks, bias field and tissues."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bidsqc.anat import artifacts, background, formulas, tissues
from bidsqc.anat.anatomy import Anatomy
from bidsqc.anat.artifacts.scene import Scene
from bidsqc.anat.bias import bias_field, without_bias
from bidsqc.anat.contrast import T1_WEIGHTED, Contrast, measure_contrast
from bidsqc.anat.face import clear_of_brain, face_region
from bidsqc.anat.intensities import Structural, restored
from bidsqc.anat.locate import Located, is_sure, locate
from bidsqc.anat.registration import Fit, priors_at, standard_positions
from bidsqc.anat.template import Template, load_template
from bidsqc.bids.loading import load_volume
from bidsqc.core import grids
from bidsqc.core.metric import Measurement
from bidsqc.core.pipeline import Loaded, StepResult
from bidsqc.core.resources import one_blas_thread, side_by_side
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume


class _Inside(NamedTuple):
    """The fields of `Anatomy` that describe the brain."""

    bias: np.ndarray
    contrast: Contrast | None
    labels: np.ndarray
    fractions: np.ndarray
    template_overlap: tuple[float, ...]


class _Outside(NamedTuple):
    """And those that describe what surrounds it."""

    head: np.ndarray
    air: grids.PackedMask
    artifacts: grids.PackedMask
    face: grids.PackedMask
    zero_filled: bool
    no_air: str | None


def load(scan: Scan) -> Loaded[Structural]:
    """The scan's voxels, in RAS order and with the faults of their storage undone."""
    return as_structural(load_volume(scan, to_ras=True))


def as_structural(loaded: Loaded[Any]) -> Loaded[Structural]:
    """From a loaded Volume."""
    return dataclasses.replace(loaded, image=restored(loaded.image.to_ras()))


@one_blas_thread()
def locate_brain(loaded: Loaded[Structural], settings: MeasurementSettings) -> StepResult:
    """The brain mask, and the template's registration to it."""
    image, mask = loaded.image.volume, loaded.given_mask
    given = None if mask is None else mask.to_ras().data > 0
    found = locate(image, loaded.scan.suffix, given, load_template(settings.template), settings.device)
    return StepResult(image.with_data(found.brain), dataclasses.asdict(found.fit), found)


@one_blas_thread()
def contrast_seen(loaded: Loaded[Structural], mask: StepResult, settings: MeasurementSettings) -> str | None:
    """T1w, T2w, FLAIR or PDw, from the voxels alone; None if they look like none of these.

    `mask` is the result of `locate_brain`, for which the scan may bear any of those suffixes.
    """
    image, template = loaded.image.volume, load_template(settings.template)
    _, contrast = _bias_and_contrast(image, _located(image, mask), template)
    return contrast.name if contrast else None


@one_blas_thread()
def segment(loaded: Loaded[Structural], brain: StepResult, settings: MeasurementSettings) -> StepResult:
    """The tissue labels, and the bias field on its coarse grid."""
    image, template = loaded.image.volume, load_template(settings.template)
    found = _located(image, brain)
    parts: list[Any] = side_by_side(
        lambda: _inside(image, found, template, loaded.scan.suffix),
        lambda: _outside(loaded.image, found, template),
    )
    inside, outside = parts
    return StepResult(image.with_data(inside.labels), {"bias": inside.bias}, (found, inside, outside))


def examine(loaded: Loaded[Structural], mask: StepResult, settings: MeasurementSettings) -> Measurement:
    """The artifacts in the image, which are found without its tissues."""
    image = loaded.image.volume
    found = _located(image, mask)
    return artifacts.examine(Scene(image, found.brain, found.fit, load_template(settings.template)))


def assemble(
    loaded: Loaded[Structural], mask: StepResult, segmentation: StepResult, settings: MeasurementSettings
) -> Anatomy:
    """All that the two steps found. The masks of head and air trace the face, so they stay in memory."""
    found, inside, outside = segmentation.in_memory or segment(loaded, mask, settings).in_memory
    return Anatomy(
        image=loaded.image.volume,
        overflowed=loaded.image.overflowed,
        brain=found.brain,
        blank=found.around.blank,
        around=found.around,
        fit=found.fit,
        template=load_template(settings.template),
        **inside._asdict(),
        **outside._asdict(),
    )


def _located(image: Volume, mask: StepResult) -> Located:
    if mask.in_memory:
        return mask.in_memory
    assert mask.labels is not None
    brain = mask.labels.to_ras().data > 0
    stored: dict[str, Any] = {name: value[()] for name, value in mask.arrays.items()}
    return Located(brain, background.survey(image, brain), Fit(**stored))


def _bias_and_contrast(
    image: Volume, found: Located, template: Template
) -> tuple[np.ndarray, Contrast | None]:
    bias = bias_field(image, found.brain, found.fit, template)
    return bias, measure_contrast(image, found.brain, bias, found.fit, template)


def _inside(image: Volume, found: Located, template: Template, suffix: str) -> _Inside:
    bias, contrast = _bias_and_contrast(image, found, template)
    if contrast and contrast.name and not contrast.fits(suffix):
        suffix = contrast.name

    box = grids.bounding_box(found.brain)
    brain, sample = found.brain[box], grids.strided(image.spacing, tissues.SAMPLE_MM)
    index = np.argwhere(brain[sample]) * [each.step for each in sample] + [each.start for each in box]
    priors = priors_at((index + 0.5) * image.spacing, found.fit, template)
    fractions = tissues.tissue_fractions(
        without_bias(image, bias, box),
        brain,
        image.spacing,
        priors,
        "T1w" if suffix in T1_WEIGHTED else suffix,
    )
    labels = np.zeros(found.brain.shape, np.uint8)
    labels[box] = tissues.hard_labels(fractions, brain)
    sampled = np.zeros_like(brain)
    sampled[sample] = True
    overlap = tuple(map(formulas.overlap, fractions.take(np.flatnonzero(sampled[brain]), axis=1), priors))
    return _Inside(bias, contrast, labels, fractions, overlap)


def _outside(structural: Structural, found: Located, template: Template) -> _Outside:
    brain, around = found.brain, found.around
    _, y, z = standard_positions(found.fit, template, around.small.shape, around.spacing)
    hat = z > background.HAT_BRIM_MM
    head = background.head_mask(around, hat)
    outside = hat & ~head
    zero_filled = not around.stripped and background.is_zero_filled(around, outside)
    # Where it is in doubt how the head lies, the face could be anywhere.
    front = face_region(y, z) if is_sure(found.fit) else np.array(True)
    face = grids.PackedMask(clear_of_brain(front, around, brain))

    air = grids.resize_mask(outside, brain.shape)
    np.greater(air, around.blank[:], out=air)
    reasons = {
        "the scan is skull-stripped, so it has no air": around.stripped,
        "the air around the head is filled with zeros": zero_filled,
        "the background is the bright noise of a ratio image such as MP2RAGE, not air": around.synthetic_air,
        "the air is negative, so the intensities were shifted or are not magnitudes": structural.shifted,
        "there is too little air around the head": np.count_nonzero(air) < background.MIN_AIR_VOXELS,
    }
    if no_air := next((reason for reason, holds in reasons.items() if holds), None):
        nothing = grids.PackedMask(np.zeros_like(brain))
        return _Outside(head, nothing, nothing, face, zero_filled, no_air)
    bright = background.find_artifacts(structural.volume, air, head)
    np.greater(air, bright, out=air)
    return _Outside(head, grids.PackedMask(air), grids.PackedMask(bright), face, zero_filled, None)
