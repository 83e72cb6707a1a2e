"""The steps that measure a BOLD run."""

import itertools
from dataclasses import dataclass

import numpy as np

from bidsqc.anat.formulas import mad
from bidsqc.core.metric import Measurement, attempt
from bidsqc.core.pipeline import Loaded, StepResult
from bidsqc.core.resources import one_blas_thread
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.series import images, measured, realignment, slices, temporal
from bidsqc.series.acquisition import MIN_BOLD_VOLUMES, Acquisition
from bidsqc.series.realigned import realign

DUMMY_WINDOW = 50  # volumes
DUMMY_SDS = 3.5
DUMMY_EXCESS = 0.01  # of the signal
REFERENCE_CHOICES = 5
LEAST_DROPOUT = (0.1, 0.1)  # of the signal, in a large slice and in a small one
JERK_MM = 0.5  # fMRIPrep's threshold for a motion outlier
JUMP_DVARS = 2.5  # standardised
USUAL_VOXEL_MM, USUAL_REPETITION_S, USUAL_ECHO_S = 3.0, 2.0, 0.03
T2_STAR_S = 0.04


@dataclass(frozen=True, eq=False)
class Bold(measured.MeasuredRun):
    """A realigned BOLD run. The statistics are of the volumes after the dummies."""

    statistics: temporal.Temporal
    quality_index: np.ndarray

    @property
    def dvars(self) -> np.ndarray:
        level = self.statistics.level
        return self.statistics.dvars * (temporal.DVARS_LEVEL / level if level > 0 else np.nan)

    @property
    def censored(self) -> np.ndarray:
        """For each volume, whether it moved more than the threshold or is damaged."""
        return self.moved | self.realigned.damaged | self.spiked

    @property
    def uncensored_count(self) -> int:
        return int((~self.censored[self.dummies :]).sum())

    @property
    def spiked(self) -> np.ndarray:
        """Also the volumes that leap away from both neighbours, with no movement or dropout to explain it."""
        steps = np.pad(self.statistics.std_dvars, 1, constant_values=np.nan)
        leaps = np.minimum(steps[:-1], steps[1:]) > JUMP_DVARS * np.median(self.statistics.std_dvars)
        # Even a thin slab's displacement, which is not reported, tells a jerk from none.
        still = np.pad(realignment.framewise_displacement(self.motion[self.dummies :]), 1) <= JERK_MM
        alone = np.pad(leaps & still[:-1] & still[1:], (self.dummies, 0))
        damaged = np.convolve(self.realigned.damaged, np.ones(3), "same") > 0
        return super().spiked | (alone & ~damaged)


def count_dummies(levels: np.ndarray) -> int:
    """How many volumes at the start are clearly brighter than the steady state, from each one's level."""
    median = np.median(levels)
    bright = levels - median > max(DUMMY_SDS * mad(levels), DUMMY_EXCESS * abs(median))
    return min(int(bright.argmin()), len(levels) - MIN_BOLD_VOLUMES)


def find_bold_brain(loaded: Loaded[Acquisition], settings: MeasurementSettings) -> StepResult:
    """Count the dummy volumes, and find the brain in those that follow them."""
    leading = itertools.islice(loaded.image.guide.volumes(), DUMMY_WINDOW)
    means = np.array([volume.mean(axis=tuple(loaded.image.in_plane), dtype=float) for volume in leading])
    usual = np.median(means, axis=0)
    bright = usual >= np.median(usual)
    # The median over slices, so that a spike in the first volume does not pass for a dummy.
    dummies = count_dummies(np.median(means[:, bright] / np.maximum(usual[bright], 1e-30), axis=1))
    return measured.brain_among(loaded, np.arange(dummies, dummies + REFERENCE_CHOICES), dummies)


@one_blas_thread()
def estimate_bold_motion(
    loaded: Loaded[Acquisition], brain: StepResult, settings: MeasurementSettings
) -> StepResult:
    """Each volume's pose against the reference. A later echo gets the first echo's."""
    guide = loaded.image.guide
    reference = next(itertools.islice(guide.volumes(), int(brain.arrays["reference"]), None))
    target = realignment.Target(realignment.Frame(measured.mask_of(brain), guide.spacing), reference)
    volumes = (slices.mended(each, reference, loaded.image.slice_axis) for each in guide.volumes())
    return StepResult(arrays={"poses": target.follow(volumes)})


@one_blas_thread()
def prepare_bold(
    loaded: Loaded[Acquisition], brain: StepResult, motion: StepResult, settings: MeasurementSettings
) -> Bold:
    """Realign the run by those poses, and take its statistics through time."""
    acquisition, poses, dummies = loaded.image, motion.arrays["poses"], int(brain.arrays["dummies"])
    contrasts = np.where(np.arange(len(poses)) < dummies, -1, 0)
    realigned = realign(acquisition, measured.mask_of(brain), poses, contrasts, LEAST_DROPOUT)
    statistics = temporal.temporal_statistics(realigned.signals[dummies:])
    parameters = realignment.parameters(realigned.trusted(poses), dummies)
    return Bold(
        acquisition=acquisition,
        settings=settings,
        realigned=realigned,
        dummies=dummies,
        motion=parameters,
        displacement=measured.trusted_displacement(
            parameters[dummies:], realigned.brain, acquisition.run.spacing
        ),
        statistics=statistics,
        quality_index=temporal.quality_index(realigned.signals[dummies:], statistics.median),
    )


def measure_bold(scan: Scan, bold: Bold) -> Measurement:
    acquisition, statistics = bold.acquisition, bold.statistics
    mean, brain = bold.realigned.means[0], bold.realigned.brain
    ghost_axes = acquisition.in_plane if acquisition.phase_axis is None else [acquisition.phase_axis]

    def jerks() -> list[float]:
        bold.check_motion_known()
        return [100 * (bold.displacement > JERK_MM).sum() / bold.count]

    def minutes_left() -> list[float]:
        bold.check_motion_known()
        return [bold.uncensored_count * images.known_time(acquisition.repetition_time) / 60]

    values = {
        "dummy_trs": bold.dummies,
        "tsnr": temporal.tsnr(statistics.mean, statistics.sd),
        "dvars_nstd": bold.dvars.mean(),
        "dvars_std": statistics.std_dvars.mean(),
        "dvars_vstd": statistics.vx_std_dvars.mean(),
        "gcor": statistics.gcor,
        "aor": statistics.outliers.mean(),
        "aqi": bold.quality_index.mean(),
    }
    return (
        measured.common_metrics(bold)
        | images.bold_image_metrics(mean, brain)
        | attempt(values, values.values)
        | attempt(["fd_jerk_perc"], jerks)
        | attempt(["minutes_left"], minutes_left)
        | attempt(["tsnr_adjusted"], lambda: [_adjusted_tsnr(scan, bold)])
        | attempt(
            ["ghost_level"], lambda: [images.ghost_level(mean, brain, acquisition.run.spacing, ghost_axes)]
        )
    )


def protocol_factor(spacing: np.ndarray, repetition_time: float | None) -> float:
    """What a temporal SNR is multiplied by, to allow for small voxels (mm) and quick volumes (seconds)."""
    quickness = max(USUAL_REPETITION_S / (repetition_time or np.inf), 1)
    return USUAL_VOXEL_MM / np.cbrt(spacing.prod()) * np.sqrt(quickness)


def _adjusted_tsnr(scan: Scan, bold: Bold) -> float:
    """Robust to damaged volumes, and scaled to one protocol so that one limit serves all."""
    acquisition = bold.acquisition
    factor = protocol_factor(acquisition.run.spacing, acquisition.repetition_time)
    echo = scan.metadata.get("EchoTime")
    if acquisition.guide is not acquisition.run and isinstance(echo, float) and USUAL_ECHO_S < echo < 1:
        factor *= np.exp((echo - USUAL_ECHO_S) / T2_STAR_S)
    return factor * temporal.tsnr(bold.statistics.median, bold.statistics.robust_sd)


def bold_timeseries(bold: Bold) -> str:
    """One row for each volume, under fMRIPrep's names where it has the column."""
    columns = {
        "dvars": bold.dvars,
        "std_dvars": bold.statistics.std_dvars,
        "vx_std_dvars": bold.statistics.vx_std_dvars,
        "global_signal": bold.realigned.signals.mean(axis=1),
        "aor": bold.statistics.outliers,
        "aqi": bold.quality_index,
        "censored": bold.censored.astype(int),
    }
    volumes = np.arange(len(bold.motion))
    for dummy in range(bold.dummies):
        columns[f"non_steady_state_outlier{dummy:02d}"] = (volumes == dummy).astype(int)
    return measured.volume_table(bold, columns)
