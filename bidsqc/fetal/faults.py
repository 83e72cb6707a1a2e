"""Unit-free metrics that each measure one fault of a stack, whatever the scanner's intensity scale."""

import itertools
from functools import partial

import numpy as np
from scipy import fft, ndimage

from bidsqc.core.errors import Undefined
from bidsqc.core.metric import Measurement, Metric, attempt
from bidsqc.fetal.stack import Stack, bounding_box

MARGIN_MM = 10.0
FINE_MM, COARSE_MM = 0.8, 2.0
HARMLESS_LOSS, TOTAL_LOSS = 0.25, 0.6
BLANK = 0.15  # of the brain's usual signal
LARGE_SLICE = 0.5  # of the largest; anatomy changes too fast between smaller ones to compare them
FARTHEST_SHIFT_MM = 20.0
CLEARLY_CUT = 2 / 3  # a ball cut where its section is this large loses 12% of its volume

_fault = partial(Metric, family="Faults", source="bidsqc")
METRICS = (
    _fault("slice_dropout", "Share of the brain's slices that lost their signal", better="lower"),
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
    ),
    _fault(
        "edge_sharpness",
        "How much steeper the edges are at 0.8 mm than at 2 mm, less the part due to noise",
        better="higher",
        note="1 for no detail at all. It also rises with the cortex's folding.",
    ),
    _fault("relative_noise", "Noise within the slices, as a share of the brain's signal", better="lower"),
    _fault("shading", "Spread of a linear trend in log intensity across the brain", better="lower"),
)


class BrainSlices:
    """The slices from the brain's first to its last, cropped, with the usual brain signal at 1."""

    def __init__(self, stack: Stack) -> None:
        self.spacing = stack.image.spacing
        box = bounding_box(stack.brain, np.r_[np.ceil(MARGIN_MM / self.spacing[:2]), 0])
        self.images = np.moveaxis(stack.image.data[box], 2, 0).astype(np.float64, order="C")
        masks = np.moveaxis(stack.brain[box], 2, 0)
        # An automatic mask skips a blank slice. The nearest slice's mask tells where its brain was.
        nearest = ndimage.distance_transform_edt(~masks.any(axis=(1, 2)), return_indices=True)[1][0]
        self.masks = masks[nearest]
        self.areas = self.masks.sum(axis=(1, 2))
        levels = np.array([image[mask].mean() for image, mask in zip(self.images, self.masks, strict=True)])
        self.usual = np.quantile(levels, 0.85, weights=self.areas, method="inverted_cdf")
        self.loss = np.ones(len(levels))
        if self.usual > 0:
            self.images /= self.usual
            self.loss = np.clip(
                (1 - levels / self.usual - HARMLESS_LOSS) / (TOTAL_LOSS - HARMLESS_LOSS), 0, 1
            )

    def sound(self) -> tuple[np.ndarray, np.ndarray]:
        """The large slices that kept some signal, and their masks."""
        chosen = (self.areas >= LARGE_SLICE * self.areas.max()) & (self.loss < 1)
        if not chosen.any():
            raise Undefined("the brain holds no signal")
        return self.images[chosen], self.masks[chosen]

    def smoothed(self, images: np.ndarray, sigma_mm: float) -> np.ndarray:
        return ndimage.gaussian_filter(images, sigma_mm / self.spacing[:2], axes=(1, 2))


def measure(stack: Stack) -> Measurement:
    stack = stack.tidied()
    slices = BrainSlices(stack)
    cut = fov_cut(stack, BLANK * slices.usual)
    return (
        Measurement(
            {"slice_dropout": float(np.average(slices.loss, weights=np.sqrt(slices.areas))), "fov_cut": cut},
            flags=frozenset({"brain_cut"} if cut > CLEARLY_CUT else ()),
        )
        | attempt(["slice_displacement"], lambda: [displacement(slices)])
        | attempt(["edge_sharpness"], lambda: [sharpness(slices)])
        | attempt(["relative_noise"], lambda: [noise(*slices.sound())])
        | attempt(["shading"], lambda: [shading(slices)])
    )


def fov_cut(stack: Stack, blank_below: float) -> float:
    shares = [0.0]
    for axis, side in enumerate(stack.box):
        image, brain = (np.moveaxis(each, axis, 0) for each in (stack.image.data, stack.brain))
        sections = brain.sum(axis=(1, 2))
        for end, beyond in ((side.start, side.start - 1), (side.stop - 1, side.stop)):
            if not 0 <= beyond < len(brain) or image[beyond][brain[end]].mean() < blank_below:
                shares.append(sections[end] / sections.max())
    return float(max(shares))


def displacement(slices: BrainSlices) -> float:
    images, masks = slices.sound()
    if len(images) < 3:
        raise Undefined("fewer than three slices hold enough brain to be aligned")
    # Filtering comes before masking, so that the mask's own outline is not what gets aligned.
    detail = slices.smoothed(images, FINE_MM) - slices.smoothed(images, 3.0)
    detail *= np.minimum(2 * slices.smoothed(masks.astype(float), 2.5), 1)
    shape = [fft.next_fast_len(size) for size in detail.shape[1:]]
    spectra = fft.rfft2(detail, shape)
    lags = [fft.fftfreq(size) * size * step for size, step in zip(shape, slices.spacing[:2], strict=True)]
    near = np.hypot(lags[0][:, None], lags[1]) <= FARTHEST_SHIFT_MM
    shifts = np.array(
        [
            _peak(fft.irfft2(first.conj() * second, shape), near, lags)
            for first, second in itertools.pairwise(spectra)
        ]
    )
    radius = np.sqrt(slices.areas.max() * slices.spacing[:2].prod() / np.pi)
    return np.sqrt(np.mean(np.sum(shifts**2, axis=1))) / radius


def _peak(correlation: np.ndarray, allowed: np.ndarray, lags: list[np.ndarray]) -> list[float]:
    """The lag of the highest correlation, refined by a parabola along each axis."""
    row, column = np.unravel_index(np.where(allowed, correlation, -np.inf).argmax(), correlation.shape)
    shift = []
    for line, at, lag in ((correlation[:, column], row, lags[0]), (correlation[row], column, lags[1])):
        before, top, after = line.take([at - 1, at, at + 1], mode="wrap")
        bend = 2 * top - before - after
        shift.append(lag[at] + (np.clip((after - before) / (2 * bend), -1, 1) * lag[1] if bend > 0 else 0))
    return shift


def noise(images: np.ndarray, masks: np.ndarray) -> float:
    """From the median second difference along both axes, which edges and shading hardly reach."""
    residual = np.diff(np.diff(images, 2, axis=1), 2, axis=2)[masks[:, 1:-1, 1:-1]]
    if not residual.size:
        raise Undefined("the mask is too small to estimate noise in")
    return np.median(np.abs(residual)) / (6 * 0.6745)  # the kernel's norm, and a Gaussian's median size


def sharpness(slices: BrainSlices) -> float:
    images, masks = slices.sound()

    def gradient_products(images: np.ndarray) -> np.ndarray:
        fine, coarse = (
            np.array(np.gradient(slices.smoothed(images, width), *slices.spacing[:2], axis=(1, 2)))
            for width in (FINE_MM, COARSE_MM)
        )
        return np.array([(fine * coarse).sum(axis=0), (coarse * coarse).sum(axis=0)])

    impulse = np.pad(np.ones((1, 1, 1)), [(0, 0), (32, 32), (32, 32)])
    of_noise = noise(images, masks) ** 2 * gradient_products(impulse).sum(axis=(1, 2, 3))
    fine, coarse = gradient_products(images)[:, masks].mean(axis=1) - of_noise
    if coarse <= max(of_noise[1], 1e-12):
        raise Undefined("no edges stand out from the noise")
    return fine / coarse


def shading(slices: BrainSlices) -> float:
    lit = slices.masks & (slices.images > 0.02) & (slices.loss < 1)[:, None, None]
    if lit.sum() < 4:
        raise Undefined("the brain holds no signal")
    positions = np.argwhere(lit).astype(float)
    positions -= positions.mean(axis=0)
    slopes = np.linalg.lstsq(positions, np.log(slices.images[lit]))[0]
    return np.std(positions @ slopes)
