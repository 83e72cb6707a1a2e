"""The brain's finest detail: noise, blur, and the smoothness that only processing gives."""

import numpy as np
from scipy import fft, ndimage, special

from bidsqc.anat.artifacts.scene import AXES, FAMILY, SOURCE, Scene
from bidsqc.core.errors import Undefined
from bidsqc.core.findings import FLAGS, Grading
from bidsqc.core.metric import Measurement, Metric, graded

NOISE = Metric(
    "noise_ratio",
    "The noise's standard deviation over the brain's intensity",
    FAMILY,
    SOURCE,
    better="lower",
    note="It is read in the smoothest parts of the brain, so it needs no air. Voxels under 1 mm³ are allowed "
    "more noise: it is multiplied by the sixth root of their volume. Noise that was smoothed over more than "
    "1.6 mm counts only in part.",
    grading=Grading("noisy", clean=0.065, mild=0.09, moderate=0.108, severe=0.13),
)
BLUR = Metric(
    "blur_mm",
    "How much wider the brain's edges are than its voxels explain",
    FAMILY,
    SOURCE,
    unit="mm",
    better="lower",
    note="A Gaussian's full width at half maximum. The anatomy's own soft edges give 1 to 2 mm. "
    "It is the root mean square over the axes, without the one across thick slices, so a scan that was "
    "resampled from thicker slices is not held to be blurred.",
    grading=Grading("blurred", clean=1.7, mild=2.4, moderate=2.75, severe=3.1),
)

SLICES = 20
PATCH_MM = 7.0
SMOOTHEST = 0.08  # the quantile of patches that holds no edge
VOXELS_PER_SAMPLE = 3.78  # second differences overlap, so a patch has fewer degrees of freedom than voxels
MIN_PATCHES = 30
RAW_NOISE = 0.017  # the least that one scan with 1 mm³ voxels has
PLATEAU = 0.06  # of the brain at one intensity, far more than at its neighbours

MIN_CHORD_MM = 30.0
MIN_LINES = 20
FINEST_CYCLES = 0.4  # a millimetre; beyond this there is only noise
EDGE_SHARE = 0.7
PERIOD_PER_FWHM = 2.9  # found by blurring real brains; a lone edge would give 3.6
UNEVEN = 2.0  # the most that the power of a sharp brain's gradient differs between its axes
VOXEL_EDGE = 1.6  # the width, in voxels, of an edge in a sharp scan


def noise(scene: Scene) -> Measurement:
    values, inner, gain = scene.slices(scene.viewing_axis, SLICES, scene.inner, scene.gain)
    pixel = float(np.delete(scene.spacing, scene.viewing_axis).max())
    # Interpolation makes neighbours share their noise, so it is also read between voxels further apart.
    steps = {1, max(round(1.6 / pixel), 1)}
    deviation = max(_deviation(values, gain * inner, step, max(round(PATCH_MM / pixel), 5)) for step in steps)
    voxel_mm3 = float(scene.spacing.prod())
    seen = f"the brain is grainy: its signal is only {1 / max(deviation, 1e-3):.1f} times the noise"
    measured = graded(NOISE, deviation * min(voxel_mm3, 1) ** (1 / 6), seen)
    return measured | _processed(deviation * np.sqrt(voxel_mm3), values[inner])


def _deviation(slices: np.ndarray, gain: np.ndarray, step: int, patch: int) -> float:
    """The noise's SD over the gain, where that is not 0, from second differences (Immerkær 1996)."""
    rows = slices[:, : -2 * step] - 2 * slices[:, step:-step] + slices[:, 2 * step :]
    residual = (rows[..., : -2 * step] - 2 * rows[..., step:-step] + rows[..., 2 * step :]) / 6
    count, height, width = len(residual), residual.shape[1] // patch, residual.shape[2] // patch

    def patches(array: np.ndarray) -> np.ndarray:
        whole = array[:, : height * patch, : width * patch]
        return whole.reshape(count, height, patch, width, patch).mean(axis=(2, 4))

    gain = gain[:, step:, step:]
    whole = patches(gain > 0) == 1
    variances = patches(residual**2)[whole] / patches(gain)[whole] ** 2
    if len(variances) < MIN_PATCHES:
        raise Undefined("too little of the brain has signal")
    # That quantile of the variances of white noise follows from the chi-squared distribution.
    half = patch**2 / VOXELS_PER_SAMPLE / 2
    return float(np.sqrt(np.quantile(variances, SMOOTHEST) * half / special.gammaincinv(half, SMOOTHEST)))


def _processed(noise_at_1mm: float, brain: np.ndarray) -> Measurement:
    levels, counts = np.unique(brain, return_counts=True)
    peak = counts[:-1].argmax() if len(levels) > 1 else 0  # a pile at the very top is clipping
    beside = np.median(counts[max(peak - 6, 0) : peak + 7])
    if counts[peak] > max(PLATEAU * len(brain), 2.5 * beside) and levels[peak] > 0.5:
        seen = "the white matter was set to one intensity, as by FreeSurfer's normalisation"
    elif noise_at_1mm < RAW_NOISE:
        seen = "the brain has less noise than any raw scan: it was filtered, averaged or normalised"
    else:
        return Measurement()
    return Measurement(findings={"processed": FLAGS["processed"].finding(seen)})


def edge_blur(scene: Scene) -> Measurement:
    edges = {axis: _edges(scene, axis) for axis in scene.fine_axes}
    narrowest, steepest = max(edges.values(), key=lambda each: each[1])
    excess = {}
    for axis, (edge_mm, steepness) in edges.items():
        # An even smear keeps some fine detail, but a brain's edges are about as steep along every axis.
        widest = max(edge_mm, narrowest * steepest / steepness / UNEVEN)
        excess[axis] = np.sqrt(max(widest**2 - (VOXEL_EDGE * scene.spacing[axis]) ** 2, 0))
    width = float(np.sqrt(np.mean(np.square(list(excess.values())))))
    worst = max(excess, key=lambda axis: excess[axis])
    if min(excess.values()) > 0.7 * excess[worst]:
        return graded(BLUR, width, f"the brain's edges are smeared over {width:.1f} mm in every direction")
    return graded(
        BLUR, width, f"the brain's edges are smeared over {excess[worst]:.1f} mm from {AXES[worst]}"
    )


def _edges(scene: Scene, axis: int) -> tuple[float, float]:
    """The width of the brain's edges in mm, and the mean power of its gradient.

    The width follows from the frequency below which most of that power lies.
    """
    planes, size = scene.planes[axis], scene.spacing[axis]
    lines = planes.inner.sum(axis=0) * size > MIN_CHORD_MM
    if np.count_nonzero(lines) < MIN_LINES:
        raise Undefined("too little of the brain has signal")
    rows = np.flatnonzero(planes.inner.any(axis=(1, 2)))
    values, inner = (each[rows[0] : rows[-1] + 1, lines] for each in (planes.values, planes.inner))
    window = ndimage.uniform_filter1d(inner.astype(np.float32), int(8 / size) + 1, axis=0, mode="constant")
    length = fft.next_fast_len(len(values), real=True)
    window = np.maximum(2 * window[1:] - 1, 0)
    spectra = fft.rfft(np.diff(values, axis=0) * window, length, axis=0)[1:]
    k = fft.rfftfreq(length, size)[1:]
    power = (spectra.real**2 + spectra.imag**2).sum(axis=1) / np.sin(np.pi * k * size) ** 2
    power = ndimage.median_filter(power, 7, mode="nearest")  # without the lines of stripes and ghosts
    noise_floor = np.median(power[k > 0.85 * k[-1]])
    gradient = np.maximum(power - noise_floor, 0) * k**2 * (k < FINEST_CYCLES)
    if not gradient.any():
        raise Undefined("the brain shows no edges")
    width = 1 / np.interp(EDGE_SHARE, gradient.cumsum() / gradient.sum(), k) / PERIOD_PER_FWHM
    return float(width), float(gradient.sum() / (length * np.square(window).sum()))
