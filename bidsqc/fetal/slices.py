"""A brain's slices, free of the scanner's intensity scale, and how they line up."""

from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from bidsqc.core.errors import Undefined
from bidsqc.core.grids import bounding_box
from bidsqc.core.volume import Volume

MARGIN_MM = 12.0
CAP = 0.15  # of the largest section; smaller slices are part skull, and masks differ most there
FULL_WEIGHT = 0.6  # a slice counts in full from this share of the largest section, and not at all at CAP
LARGE_SLICE = 0.5  # anatomy changes too fast between smaller ones to compare them
CORE_MM = 3.5  # the Gaussian width over which a mask's rim fades out, and over which signal is compared
NEARBY_MM = 7.0  # across the slices
# The share of the signal that is gone where a slice starts to count as lost, and where it counts in full.
LOSS_AGAINST_NEARBY, LOSS_AGAINST_STACK = (0.17, 0.4), (0.45, 0.7)
DETAIL_MM = (0.8, 3.0)
FARTHEST_SHIFT_MM = 20.0


class BrainSlices:
    """The slices from the brain's first to its last, as (slice, row, column), with its usual signal at 1.

    Nothing here leans on the mask's exact outline: `cores` fades out inside it and `heads` beyond it.
    """

    def __init__(self, image: Volume, brain: np.ndarray) -> None:
        self.spacing = image.spacing
        box = bounding_box(brain, np.r_[np.ceil(MARGIN_MM / self.spacing[:2]), 0])
        masks = np.moveaxis(brain[box], 2, 0)
        # An automatic mask skips a blank slice. The nearest slice's mask tells where its brain was.
        skipped = ~masks.any(axis=(1, 2))
        self.masks = masks[ndimage.distance_transform_edt(skipped, return_indices=True)[1][0]]
        self.areas = self.masks.sum(axis=(1, 2))  # in pixels
        self.radius_mm = section_radius_mm(brain[box], self.spacing)
        self.weights = ramp(self.areas / self.areas.max(), CAP, FULL_WEIGHT)
        self._faded = self.smoothed(self.masks, CORE_MM)
        self.cores = self.masks * (self._faded / self._faded.max(axis=(1, 2), keepdims=True)) ** 4
        self.heads = np.minimum(4 * self._faded, 1)

        images = np.moveaxis(image.data[box], 2, 0).astype(np.float64, order="C")
        self.usual = self._usual(self.means(images))  # in the scanner's units
        self.images = (images / self.usual if self.usual else 0 * images).astype(np.float32)

    @cached_property
    def loss(self) -> np.ndarray:
        """How far each slice has lost its signal, from 0 to 1.

        A slice is compared, place by place, with a closing along the stack, which fills a dip of a few
        slices and follows shading or a dark mass. A longer run shows in the slices' brighter parts.
        """
        local = self.smoothed(self.images.clip(min=0) * self.masks, CORE_MM) / self._faded.clip(min=1e-3)
        window = 2 * max(round(NEARBY_MM / self.spacing[2]), 1) + 1
        nearby = ndimage.grey_closing(local, (window, 1, 1), mode="nearest")
        dip = np.sqrt(self.means((1 - (local + 1e-3) / (nearby + 1e-3)) ** 2))
        bright = np.array([np.percentile(each, 90) for each in self.in_brain(local)])
        darkness = 1 - bright / max(self._usual(bright), 1e-6)
        return np.maximum(ramp(dip, *LOSS_AGAINST_NEARBY), ramp(darkness, *LOSS_AGAINST_STACK))

    def _usual(self, levels: np.ndarray) -> float:
        """The level of the brighter slices, which holds while up to three quarters are dark."""
        return max(np.quantile(levels, 0.75, weights=self.areas, method="inverted_cdf"), 0)

    def means(self, images: np.ndarray) -> np.ndarray:
        """Each slice's mean over the core of its brain."""
        return (images * self.cores).sum(axis=(1, 2)) / self.cores.sum(axis=(1, 2))

    def in_brain(self, images: np.ndarray) -> list[np.ndarray]:
        """Each slice's values inside its mask."""
        return [image[mask] for image, mask in zip(images, self.masks, strict=True)]

    def share(self, damage: np.ndarray) -> float:
        """The share of the slices that are damaged, from each one's damage. The caps count less."""
        return float(np.average(damage, weights=self.weights))

    def damaged(self, damage: np.ndarray) -> np.ndarray:
        """The positions of the slices that are more damaged than not, apart from the caps."""
        return np.flatnonzero((damage > 0.5) & (self.weights > 0))

    def sound(self) -> np.ndarray:
        """Which slices are large and kept some signal. Raises Undefined if none is."""
        chosen = (self.areas >= LARGE_SLICE * self.areas.max()) & (self.loss < 1)
        if not chosen.any():
            raise Undefined("the brain holds no signal")
        return chosen

    def smoothed(self, images: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Blurred within each slice by a Gaussian."""
        return ndimage.gaussian_filter(images, sigma_mm / self.spacing[:2], axes=(1, 2), output=np.float32)

    def detail(self) -> np.ndarray:
        """Edges in the brain and its skull. Filtering comes first, or the mask's outline would be an edge."""
        fine, coarse = (self.smoothed(self.images, width) for width in DETAIL_MM)
        return (fine - coarse) * self.heads

    def align(self, detail: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """The shift in mm that best lays each slice on the one `lag` later, and their correlation there."""
        shape = [fft.next_fast_len(size, real=True) for size in detail.shape[1:]]
        spectra = fft.rfft2(unit_length(detail), shape)
        correlations = fft.irfft2(spectra[:-lag].conj() * spectra[lag:], shape)
        lags = [fft.fftfreq(size) * size * step for size, step in zip(shape, self.spacing[:2], strict=True)]
        correlations[:, np.hypot(lags[0][:, None], lags[1]) > FARTHEST_SHIFT_MM] = -1
        shifts = np.array([_peak(each, lags) for each in correlations]).reshape(-1, 2)
        return shifts, correlations.max(axis=(1, 2))


def section_radius_mm(brain: np.ndarray, spacing: np.ndarray) -> float:
    """The radius of a disc as large as the mask's largest section. Slices lie along the last axis."""
    return float(np.sqrt(brain.sum(axis=(0, 1)).max() * spacing[:2].prod() / np.pi))


def ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """0 up to `start`, 1 from `end`, and linear between them."""
    return np.clip((values - start) / (end - start), 0, 1)


def unit_length(images: np.ndarray) -> np.ndarray:
    """Each slice divided by its Euclidean norm, so that a product of two sums to their correlation."""
    return images / (np.linalg.norm(images, axis=(1, 2), keepdims=True) + 1e-3)


def _peak(correlation: np.ndarray, lags: list[np.ndarray]) -> list[float]:
    """The lag of the highest correlation, refined by a parabola along each axis."""
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    shift = []
    for line, at, lag in ((correlation[:, column], row, lags[0]), (correlation[row], column, lags[1])):
        before, top, after = line.take([at - 1, at, at + 1], mode="wrap")
        bend = 2 * top - before - after
        shift.append(lag[at] + ((after - before) / (2 * bend) * lag[1] if bend > 0 else 0))
    return shift
