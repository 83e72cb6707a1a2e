"""A run's findings: what is wrong, in which volumes and slices, and what to do about it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from nibabel.affines import apply_affine

from bidsqc.core.errors import Undefined
from bidsqc.core.findings import SEVERITY, Finding, Point, flagged, worst_first
from bidsqc.core.metric import Measurement, Metric
from bidsqc.core.scan import Scan
from bidsqc.reports.slices import occupied
from bidsqc.series import images, tensors
from bidsqc.series.bold import Bold
from bidsqc.series.dwi import Diffusion
from bidsqc.series.measured import MeasuredRun
from bidsqc.series.metrics import BOLD_METRICS, DWI_METRICS

LISTED_VOLUMES = 6
MIN_GAIN_PERC, MIN_GAIN_ERRORS = 3.0, 4.0  # for another table to count as better
DIFFUSIVITY_RANGE = (0.15e-3, 2.5e-3)  # of a living brain as a whole, in mm²/s
MAX_SHELL_SPREAD = 1.4  # of a volume's brightness against its shell's
MIN_TENSOR_SHARE = 0.3
SLAB_SHARE = 0.5  # of the largest section, in both the first and the last slice
BOTTOM_DISCOUNT = 1.7  # the cerebellum is cut in many a good run, so any other side is named first

Account = tuple[str, Point | None]  # a finding's message and place


def bold_faults(scan: Scan, bold: Bold, measured: Measurement) -> Measurement:
    """All that was measured, with a finding for each graded metric that is at least mild."""
    values = measured.values
    left = f"{bold.uncensored_count} of {bold.count} volumes"
    if "minutes_left" in values:
        left = f"{values['minutes_left']:.1f} minutes ({left})"
    accounts: dict[str, Account] = {
        "motion": (
            f"{_motion(bold)} Censoring at {bold.settings.fd_threshold_mm:g} mm leaves {left}. "
            "Censor the marked volumes, or repeat the run if too little is left.",
            None,
        ),
        "short_run": (f"Censoring leaves only {left}. Repeat the run, or join it with another.", None),
        "lost_slices": _dropout(bold, "Censor these volumes."),
        "stripes": _spikes(bold, "Censor these volumes"),
        "noisy": (
            f"The temporal SNR is low: {values.get('tsnr', 0):.0f}, or "
            f"{values.get('tsnr_adjusted', 0):.0f} when adjusted for the protocol. "
            "Compare it with other runs, and have the coil checked if it stands out.",
            None,
        ),
        "ghosting": (
            f"A ghost with {values.get('ghost_level', 0):.0%} of the brain's brightness lies half a field "
            "of view away. Look at the background, and have the scanner's ghost correction checked.",
            None,
        ),
        "brain_cut": _cut(bold),
    }
    found = _graded(bold, BOLD_METRICS, values, accounts)
    if "tsnr" not in values:
        found["duplicate"] = Finding(SEVERITY["severe"], "Every volume is the same. Convert the run again.")
    return measured | Measurement(findings=found)


def dwi_faults(scan: Scan, dwi: Diffusion, measured: Measurement) -> Measurement:
    """As `bold_faults`, with the checks of the gradient table."""
    values = measured.values
    noise = [f"the SNR at b=0 is {values['snr_b0']:.0f}"] if "snr_b0" in values else []
    noise += [f"neighbouring directions correlate by {values['ndc']:.2f}"] if "ndc" in values else []
    accounts: dict[str, Account] = {
        "motion": (f"{_motion(dwi)} Correct for motion, as with FSL's eddy, and look at the result.", None),
        "lost_slices": _dropout(dwi, "Replace the slices, as `eddy --repol` does, or drop these volumes."),
        "stripes": _spikes(dwi, "Drop these volumes"),
        "noisy": (f"The run is noisy: {', and '.join(noise)}. Denoise it, and look at the colour FA.", None),
        "brain_cut": _cut(dwi),
    }
    found = _graded(dwi, DWI_METRICS, values, accounts)
    cuts = images.cut_shares(dwi.realigned.brain)
    if min(cuts[side] for side in images.FACES[dwi.acquisition.slice_axis]) > SLAB_SHARE:
        slab = "The run is a slab through the brain. Check that it holds what the study needs."
        found["brain_cut"] = Finding(SEVERITY["mild"], slab)  # cut on both sides, it was planned so
    if wrong := next(_b_value_faults(dwi), None):
        # Volumes were compared with others of another contrast, so those findings would mislead.
        found = {flag: each for flag, each in found.items() if flag in ("brain_cut", "non_finite")}
        wrong += " Convert the run again, and keep its .bval and .bvec files with it."
    if wrong := wrong or next(_vector_faults(dwi, found), None):
        found["gradients_suspect"] = Finding(SEVERITY["moderate"] + 0.5, wrong)
    return measured | Measurement(findings=found)


def _graded(
    run: MeasuredRun, metrics: Sequence[Metric], values: Mapping[str, float], accounts: Mapping[str, Account]
) -> dict[str, Finding]:
    """A finding for each flag whose worst metric is at least mild."""
    found = [] if run.acquisition.run.finite() else [flagged("non_finite")]
    for metric in metrics:
        if metric.grading and metric.name in values:
            severity = metric.severity(values[metric.name], run.settings.limits)
            if severity >= SEVERITY["mild"]:
                found.append({metric.grading.flag: Finding(severity, *accounts[metric.grading.flag])})
    return worst_first(*found)


def _motion(run: MeasuredRun) -> str:
    worst = int(run.displacement.argmax())
    return (
        f"The head moved {run.displacement.mean():.2f} mm a volume on average, and "
        f"{run.displacement[worst]:.1f} mm at most, at volume {run.dummies + worst + 1}."
    )


def _dropout(run: MeasuredRun, advice: str) -> Account:
    dropped, shares = run.realigned.dropped, run.realigned.slice_signal
    volume, index = np.unravel_index(np.where(dropped, shares, np.inf).argmin(), shares.shape)
    number = run.acquisition.stored_slice(int(index))
    if dropped[run.dummies :, index].all():
        seen, advice = f"Slice {number} is dark in every volume", "Convert the run again."
    else:
        seen = (
            f"Slices lost signal in {_volumes(dropped.max(axis=1))}. The worst is slice {number} of volume "
            f"{volume}, which lost {1 - shares[volume, index]:.0%}"
        )
    return f"{seen}. {advice}", _slice_centre(run, int(index))


def _spikes(run: MeasuredRun, advice: str) -> Account:
    by_slice = run.realigned.spiked.sum(axis=0)
    return (
        f"Spikes (stripes, or a sudden brightening) show in {_volumes(run.spiked)}. {advice}, and tell the "
        "scanner's physicist: spikes often come from a loose part.",
        _slice_centre(run, int(by_slice.argmax())) if by_slice.any() else None,
    )


def _cut(run: MeasuredRun) -> Account:
    shares = images.cut_shares(run.realigned.brain)
    side = max(shares, key=lambda each: shares[each] / (BOTTOM_DISCOUNT if each == "bottom" else 1))
    axis, end = next((axis, names.index(side)) for axis, names in enumerate(images.FACES) if side in names)
    message = (
        f"The field of view cuts the brain at the {side}, where it has {shares[side]:.0%} of its largest "
        "section. Check whether the study needs the missing part."
    )
    return message, _slice_centre(run, int(occupied(run.realigned.brain, axis)[-end]), axis)


def _slice_centre(run: MeasuredRun, index: int, axis: int | None = None) -> Point | None:
    axis = run.acquisition.slice_axis if axis is None else axis
    voxels = np.argwhere(run.realigned.brain.take(index, axis))
    if not len(voxels):
        return None
    x, y, z = apply_affine(run.acquisition.run.affine, np.insert(voxels.mean(axis=0), axis, index))
    return round(float(x), 1), round(float(y), 1), round(float(z), 1)


def _volumes(chosen: np.ndarray) -> str:
    """These volumes in words, counted from 0."""
    numbers = np.flatnonzero(chosen).tolist()
    listed = ", ".join(map(str, numbers[:LISTED_VOLUMES])) + ", ..." * (len(numbers) > LISTED_VOLUMES)
    return f"volume {listed}" if len(numbers) == 1 else f"{len(numbers)} of {len(chosen)} volumes ({listed})"


def _b_value_faults(dwi: Diffusion) -> Iterator[str]:
    gradients, levels = dwi.gradients, dwi.levels
    shells = list(gradients.members())
    usual = {shell: dwi.shell_level(shell) for shell in shells}
    ratios = levels / np.maximum([usual[shell] for shell in gradients.shells], 1e-30)
    # A dark weighted volume is dropout. A dark b=0 volume that is as bright as a shell has the wrong label.
    like_weighted = [
        any(abs(level / usual[each] - 1) < 0.15 for each in shells if each and usual[each] > 0)
        for level in levels
    ]
    odd = (ratios > MAX_SHELL_SPREAD) | (
        (ratios < 1 / MAX_SHELL_SPREAD) & (gradients.shells == 0) & like_weighted
    )
    odd &= dwi.realigned.striped.mean(axis=1) < 0.5  # strong stripes brighten a volume too
    if odd.any():
        yield f"The b-values do not fit the images: another b-value shows in {_volumes(odd)}."
    for low, high in itertools.pairwise(shells):
        first, second = gradients.b_value(low), gradients.b_value(high)
        if second - first < 300 or min(usual[low], usual[high]) <= 0:
            continue
        diffusivity = np.log(usual[low] / usual[high]) / (second - first)
        # At high b-values the noise floor holds the signal up, so there it only must not rise.
        least = DIFFUSIVITY_RANGE[0] if first < 500 and second < 5000 else -0.05 / (second - first)
        if not least <= diffusivity <= DIFFUSIVITY_RANGE[1] or second > 50_000:
            yield (
                f"The b-values do not fit the images: at b={second:.0f} the brain has "
                f"{usual[high] / usual[low]:.0%} of its signal at b={first:.0f}."
            )


def _vector_faults(dwi: Diffusion, found: Mapping[str, Finding]) -> Iterator[str]:
    gradients = dwi.gradients
    if len(gradients.odd_lengths):
        odd = np.isin(np.arange(dwi.count), gradients.odd_lengths)
        yield (
            f"The vectors of {_volumes(odd)} are not of length 1, although their b-values are above 50. "
            "Remove any volume that the scanner computed, such as a trace image, or scale the vectors."
        )
    damaged = any(found[flag].grade != "mild" for flag in found if flag != "brain_cut")
    if not damaged and dwi.tensor_share is not None and dwi.tensor_share < MIN_TENSOR_SHARE:
        yield (
            f"The vectors do not fit the images: tensors explain {dwi.tensor_share:.0%} of the change with "
            "direction. They may be in the wrong order, or another run's. Convert the run again."
        )
    try:
        coherence = dwi.coherence
    except Undefined:
        return
    if coherence.gain > max(MIN_GAIN_PERC, MIN_GAIN_ERRORS * coherence.error):
        fault, rows = tensors.describe_rearrangement(coherence.best)
        yield (
            f"The .bvec file seems to have {fault}: fibres line up {coherence.gain:.0f}% better when its "
            f"rows x, y, z are replaced by {rows}. Correct the file before any tractography."
        )
