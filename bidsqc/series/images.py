"""What is measured on a run's mean image: MRIQC's spatial metrics, ghosts, and a brain that is cut off."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bidsqc.anat import formulas
from bidsqc.core import grids
from bidsqc.core.errors import Undefined
from bidsqc.core.metric import Measurement, attempt
from bidsqc.io.series import Run

SCALP_MM = 18.0  # around the brain; past it is air, or the face
MIN_AIR_VOXELS = 50
FACES = (("left", "right"), ("back", "front"), ("bottom", "top"))


def grid_metrics(run: Run, volumes: int, repetition_time: float | None) -> Measurement:
    """`size_*` and `spacing_*`."""
    values = {f"size_{name}": float(size) for name, size in zip("xyzt", (*run.shape, volumes), strict=True)}
    values |= {f"spacing_{name}": float(size) for name, size in zip("xyz", run.spacing, strict=True)}
    return Measurement(values) | attempt(["spacing_tr"], lambda: [known_time(repetition_time)])


def known_time(repetition_time: float | None) -> float:
    """The repetition time. Raises Undefined if there is none."""
    if repetition_time is None:
        raise Undefined("neither the sidecar nor the header gives a repetition time")
    return repetition_time


def summaries(image: np.ndarray, brain: np.ndarray) -> Measurement:
    """`summary_fg_*` of the brain, and `summary_bg_*` of all else."""
    result = Measurement()
    for region, mask in (("fg", brain), ("bg", ~brain)):
        names = [f"summary_{region}_{each}" for each in formulas.Summary._fields]
        result |= attempt(names, lambda mask=mask: formulas.summary(_some(image[mask])))  # type: ignore[misc]
    return result


def bold_image_metrics(mean: np.ndarray, brain: np.ndarray) -> Measurement:
    """MRIQC's spatial metrics of a BOLD run's mean image."""

    def widths() -> list[float]:
        each = [formulas.fwhm(mean, brain, axis) for axis in range(3)]
        return [*each, sum(each) / 3]

    return (
        summaries(mean, brain)
        | attempt(["snr"], lambda: [formulas.snr(formulas.summary(mean[brain]))])
        | attempt(["fber"], lambda: [formulas.fber(mean[brain], mean[~brain])])
        | attempt(["efc"], lambda: [formulas.efc(formulas.entropy(mean / (mean.max() or 1)), mean.size)])
        | attempt(["fwhm_x", "fwhm_y", "fwhm_z", "fwhm_avg"], widths)
        | attempt(["gsr_x"], lambda: [ghost_to_signal(mean, brain, 0)])
        | attempt(["gsr_y"], lambda: [ghost_to_signal(mean, brain, 1)])
    )


def ghost_to_signal(image: np.ndarray, brain: np.ndarray, axis: int) -> float:
    """MRIQC's: the mean where a ghost would lie, less the other background's, over the brain's median."""
    zone = _ghost_of(brain, axis) & ~brain
    excess = _some(image[zone]).mean(dtype=float) - _some(image[~zone & ~brain]).mean(dtype=float)
    return excess / _level(image, brain)


def ghost_level(image: np.ndarray, brain: np.ndarray, spacing: np.ndarray, axes: Sequence[int]) -> float:
    """`ghost_to_signal` from medians of the air, so that scalp and eyes do not count. The worst of `axes`."""
    air = ndimage.distance_transform_edt(~brain, sampling=spacing) > SCALP_MM
    levels = []
    for axis in axes:
        ghost = _ghost_of(brain, axis)
        zone, clear = image[air & grids.erode(ghost)], image[air & ~grids.dilate(ghost)]
        if min(len(zone), len(clear)) >= MIN_AIR_VOXELS:
            levels.append(float(np.median(zone)) - float(np.median(clear)))
    if not levels:
        raise Undefined("the head leaves too little air to show a ghost")
    return max(*levels, 0) / _level(image, brain)


def cut_shares(brain: np.ndarray) -> dict[str, float]:
    """For each side, the area of the brain's outermost section against its largest parallel one.

    A whole brain tapers. One that ends at the edge of the field of view, or at blank slices, does not.
    """
    shares: dict[str, float] = {}
    for axis, names in enumerate(FACES):
        areas = np.moveaxis(brain, axis, 0).sum(axis=(1, 2))
        shares |= dict(zip(names, (areas[areas > 0][[0, -1]] / areas.max()).tolist(), strict=True))
    return shares


def _ghost_of(brain: np.ndarray, axis: int) -> np.ndarray:
    return np.roll(brain, brain.shape[axis] // 2, axis)


def _level(image: np.ndarray, brain: np.ndarray) -> float:
    if (level := float(np.median(image[brain]))) <= 0:
        raise Undefined("most of the brain has no signal")
    return level


def _some(values: np.ndarray) -> np.ndarray:
    if not values.size:
        raise Undefined("the brain fills the image")
    return values
