"""Unit-free metrics that each measure one fault of a stack, whatever the scanner's intensity scale."""

from functools import partial

import numpy as np

from bidsqc.core.errors import Undefined
from bidsqc.core.findings import Grading
from bidsqc.core.metric import Measurement, Metric, attempt
from bidsqc.fetal.slices import BrainSlices
from bidsqc.fetal.stack import Stack

FINE_MM, COARSE_MM = 0.8, 2.0  # the Gaussian widths at which edges are compared
USUAL_RADIUS_MM = 36.0  # the two widths grow with a larger brain, whose blur matters less
SLOPE_MM = 8.0  # the distance over which a local slope of intensity is taken
BLANK = 0.15  # of the brain's usual signal

# Scanners differ in noise and sharpness, so `clean` lies at the poor end of what sound stacks have.
_fault = partial(Metric, family="Faults", source="bidsqc")
METRICS = (
    _fault(
        "slice_dropout",
        "Share of the brain's slices that lost their signal",
        better="lower",
        grading=Grading("lost_slices", 0.0, 0.1, 0.17, 0.28),
    ),
    _fault(
        "slice_displacement",
        "Typical shift from one slice to the next, as a share of the brain's radius",
        better="lower",
        note="The root mean square of in-plane shifts. Turns and moves across slices show only in part.",
    ),
    _fault(
        "fov_cut",
        "Brain section where the stack ends, as a share of the largest section",
        better="lower",
        note="0 when the brain touches no side of the field of view. A blank slice also ends the stack.",
        # A ball cut at the last three sections loses 9%, 16% and 31% of its volume.
        grading=Grading("brain_cut", 0.1, 0.6, 0.76, 0.93),
    ),
    _fault(
        "edge_sharpness",
        "How much steeper the edges are at 0.8 mm than at 2 mm, less the part due to noise",
        better="higher",
        note="1 for no detail at all. Both widths grow with a brain whose radius is over 36 mm.",
        grading=Grading("blurred", 1.65, 1.45, 1.37, 1.27),
    ),
    _fault(
        "relative_noise",
        "Noise within the slices, as a share of the brain's signal",
        better="lower",
        grading=Grading("noisy", 0.06, 0.13, 0.19, 0.28),
    ),
    _fault(
        "shading",
        "Spread of a linear trend in log intensity across the brain",
        better="lower",
        grading=Grading("shading", 0.1, 0.3, 0.45, 0.7),
    ),
)


def measure_faults(stack: Stack) -> Measurement:
    """METRICS, with the numbers of the `dark_slices` as a detail."""
    slices = stack.tidy.slices
    return (
        Measurement(
            {"slice_dropout": slices.share(slices.loss), "fov_cut": fov_cut(stack.tidy)},
            details={"dark_slices": stack.slice_numbers(slices.damaged(slices.loss))},
        )
        | attempt(["slice_displacement"], lambda: [displacement(slices)])
        | attempt(["edge_sharpness"], lambda: [sharpness(slices)])
        | attempt(["relative_noise"], lambda: [relative_noise(slices)])
        | attempt(["shading"], lambda: [shading(slices)])
    )


def fov_cut(stack: Stack) -> float:
    """The largest section at which the field of view or a blank plane ends the brain, over its widest."""
    shares, blank = [0.0], BLANK * stack.slices.usual
    for axis, side in enumerate(stack.box):
        image, brain = (np.moveaxis(each, axis, 0) for each in (stack.image.data, stack.brain))
        sections = brain.sum(axis=(1, 2))
        for end, beyond in ((side.start, side.start - 1), (side.stop - 1, side.stop)):
            if not 0 <= beyond < len(brain) or image[beyond][brain[end]].mean() < blank:
                shares.append(sections[end] / sections.max())
    return float(max(shares))


def displacement(slices: BrainSlices) -> float:
    """The root mean square shift between neighbouring sound slices, over the brain's radius."""
    detail = slices.detail()[slices.sound()]
    if len(detail) < 3:
        raise Undefined("fewer than three slices hold enough brain to be aligned")
    shifts, _ = slices.align(detail, lag=1)
    return np.sqrt(np.mean(np.sum(shifts**2, axis=1))) / slices.radius_mm


def relative_noise(slices: BrainSlices) -> float:
    """The noise's SD over the usual signal, from second differences, which edges and shading hardly reach."""
    sound = slices.sound()
    residual = np.diff(np.diff(slices.images[sound], 2, axis=1), 2, axis=2)
    inside = residual[slices.cores[sound][:, 1:-1, 1:-1] > 0.5]
    if not inside.size:
        raise Undefined("the mask is too small to estimate noise in")
    return np.median(np.abs(inside)) / (6 * 0.6745)  # the kernel's norm, and a Gaussian's median size


def sharpness(slices: BrainSlices) -> float:
    """mean(g_fine . g_coarse) / mean(g_coarse . g_coarse) of the gradients g, each less the noise's part."""
    sound, scale = slices.sound(), max(slices.radius_mm / USUAL_RADIUS_MM, 1)

    def gradient_products(images: np.ndarray) -> np.ndarray:
        fine, coarse = (
            np.array(np.gradient(slices.smoothed(images, width), *slices.spacing[:2], axis=(1, 2)))
            for width in (FINE_MM * scale, COARSE_MM * scale)
        )
        return np.array([(fine * coarse).sum(axis=0), (coarse * coarse).sum(axis=0)])

    impulse = np.pad(np.ones((1, 1, 1)), [(0, 0), (32, 32), (32, 32)])
    of_noise = relative_noise(slices) ** 2 * gradient_products(impulse).sum(axis=(1, 2, 3))
    heads = slices.heads[sound]
    fine, coarse = (gradient_products(slices.images[sound]) * heads).sum(
        axis=(1, 2, 3)
    ) / heads.sum() - of_noise
    if coarse <= max(of_noise[1], 1e-12):
        raise Undefined("no edges stand out from the noise")
    return fine / coarse


def shading(slices: BrainSlices) -> float:
    """The SD over the brain of a linear trend in log intensity.

    Its slope along each axis is the median of the local slopes, which the edge of a dark mass hardly moves.
    """
    lit = (slices.cores > 0.25) & (slices.images > 0.02) & (slices.loss < 0.5)[:, None, None]
    if lit.sum() < 4:
        raise Undefined("the brain holds no signal")
    logs = np.log(slices.images, where=lit, out=np.full(lit.shape, np.nan))
    slopes = []
    for axis, step_mm in enumerate(np.roll(slices.spacing, 1)):
        lag = 2 * max(round(SLOPE_MM / step_mm / 2), 1)  # even, since interleaved slices differ in brightness
        along = np.moveaxis(logs, axis, 0)
        rises = (along[lag:] - along[:-lag]).ravel()
        slopes.append(0 if np.isnan(rises).all() else np.nanmedian(rises) / lag)
    return float(np.std(np.argwhere(slices.masks) @ slopes))
