"""What BOLD and diffusion runs share: the mask step, some metrics, and the table of volumes."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsqc.core.errors import DataError, Undefined
from bidsqc.core.grids import bounding_box
from bidsqc.core.metric import Measurement, attempt
from bidsqc.core.pipeline import Loaded, StepResult
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume
from bidsqc.io.tables import tsv_text
from bidsqc.series import images
from bidsqc.series.acquisition import Acquisition
from bidsqc.series.brain_mask import epi_brain_mask
from bidsqc.series.realigned import Realigned
from bidsqc.series.realignment import PARAMETERS, framewise_displacement, typical_volume

MAX_NEGATIVE = 0.5  # of the brightest values; interpolation leaves far smaller negative ones
# In a thinner slab of brain, pulsation passes for a nod and adds 0.1 mm or more to FD.
THINNEST_SLAB_MM = 50.0


@dataclass(frozen=True, eq=False)
class MeasuredRun:
    """A realigned run with its head motion, from which all metrics and pictures are taken."""

    acquisition: Acquisition
    settings: MeasurementSettings
    realigned: Realigned
    dummies: int  # volumes at the start that no metric counts
    motion: np.ndarray  # volumes by `PARAMETERS`
    displacement: np.ndarray  # in mm, for each step after the dummies; NaN in a thin slab

    @property
    def count(self) -> int:
        return len(self.motion) - self.dummies

    @property
    def motion_known(self) -> bool:
        return not np.isnan(self.displacement).any()

    def check_motion_known(self) -> None:
        """Raises Undefined for a slab that is too thin to have a framewise displacement."""
        if not self.motion_known:
            raise Undefined(
                f"the run is a slab of under {THINNEST_SLAB_MM:g} mm of brain, too thin to tell a movement "
                "from pulsation"
            )

    @property
    def moved(self) -> np.ndarray:
        return self.by_volume(self.displacement) > self.settings.fd_threshold_mm

    @property
    def spiked(self) -> np.ndarray:
        return self.realigned.spiked.max(axis=1)

    def by_volume(self, values: np.ndarray) -> np.ndarray:
        """Values that end with the last volume, with NaN for the first volumes, which have none."""
        absent = len(self.motion) - len(values)
        return np.concatenate([np.full(absent, np.nan), values]) if absent else values


def brain_among(loaded: Loaded[Acquisition], choices: np.ndarray, dummies: int = 0) -> StepResult:
    """The brain in the median of a few volumes, and the most typical of them as the reference."""
    guide = loaded.image.guide
    leading = itertools.islice(guide.volumes(), int(choices.max()) + 1)
    place, median = typical_volume([volume for index, volume in enumerate(leading) if index in choices])
    lowest, highest = np.percentile(median, [1, 99])
    if lowest < -MAX_NEGATIVE * abs(highest):
        raise DataError(
            "The run holds no magnitude images: its values are as much negative as positive. "
            "It may be a phase image, which needs part-phase in its name, or have had its mean removed."
        )
    given = loaded.given_mask
    brain = given.data if given else epi_brain_mask(median, guide.spacing, loaded.image.slice_axis)
    arrays = {"reference": np.array(choices[place]), "dummies": np.array(dummies)}
    return StepResult(Volume(brain, loaded.image.run.affine), arrays)


def mask_of(brain: StepResult) -> np.ndarray:
    """The mask step's brain, in the run's RAS order."""
    assert brain.labels is not None
    return brain.labels.to_ras().data.astype(bool)


def trusted_displacement(motion: np.ndarray, brain: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The framewise displacement for these `PARAMETERS`, or NaN for each step in too thin a slab."""
    steps = framewise_displacement(motion)
    thin = min(spacing * brain[bounding_box(brain)].shape) < THINNEST_SLAB_MM
    return np.full_like(steps, np.nan) if thin else steps


def common_metrics(run: MeasuredRun) -> Measurement:
    """The metrics of the grid, the motion, damaged slices and a cut brain."""
    realigned, cuts = run.realigned, images.cut_shares(run.realigned.brain)

    def dropout() -> list[float]:
        if not (judged := np.isfinite(realigned.slice_signal[run.dummies :])).any():
            raise Undefined("the run has too few slices, or volumes of one contrast, to compare them")
        dropped = realigned.dropped[run.dummies :]
        return [dropped.sum(), 100 * dropped.sum() / judged.sum(), 100 * dropped.any(axis=1).mean()]

    def motion() -> list[float]:
        run.check_motion_known()
        moved = run.moved.sum()
        return [run.displacement.mean(), run.displacement.max(), moved, 100 * moved / run.count]

    values = {
        "spikes_num": np.maximum(realigned.spiked.sum(axis=1), run.spiked).sum(),
        "spikes_volumes_perc": 100 * run.spiked.sum() / run.count,
        "cut_bottom": cuts.pop("bottom"),
        "cut_elsewhere": max(cuts.values()),
    }
    return (
        images.grid_metrics(run.acquisition.run, run.count, run.acquisition.repetition_time)
        | attempt(["fd_mean", "fd_max", "fd_num", "fd_perc"], motion)
        | attempt(values, values.values)
        | attempt(["dropout_num", "dropout_slices_perc", "dropout_volumes_perc"], dropout)
    )


def volume_table(run: MeasuredRun, own: Mapping[str, np.ndarray]) -> str:
    """The table of volumes, with a pipeline's own columns."""
    columns = {
        "framewise_displacement": run.displacement,
        **dict(zip(PARAMETERS, run.motion.T, strict=True)),
        "dropped_slices": run.realigned.dropped.sum(axis=1),
        "spiked_slices": run.realigned.spiked.sum(axis=1),
        **own,
    }
    frame = pd.DataFrame({name: run.by_volume(values) for name, values in columns.items()})
    return tsv_text(frame.round(8) + 0)  # turns -0 into 0
