"""From a finished search to theta, its intervals, and what stands against trusting it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsqc.abo.objective import Appearance, Trial, tied_by_size
from bidsqc.abo.options import SearchOptions
from bidsqc.abo.search import SearchResult, adopted_posterior, nearest_trial

FORMAT_VERSION = 1
VALUE_NAMES = [f"{kind} {axis}" for kind in ("rotation about", "translation along") for axis in "xyz"]
CONFIDENCE = 0.95
DETERMINED_WITHIN = 3.0  # the ratio of an interval's ends
NEAR_BOUND = 1.1  # a theta within this factor of a bound lies on it
WINNING_AUC = 0.85  # a discriminator above this was not fooled
WIDEST_POWER_RATIO = 1.25  # that motion may leave; half as much noise again gives more
CROSS_CHECK_SLACK = 1.25  # the factor by which the cross-check may lie outside the interval


@dataclass(frozen=True)
class ThetaEstimate:
    """A study's range of motion. Values are degrees about x, y and z, then mm along them."""

    theta: np.ndarray
    intervals: np.ndarray  # (6, 2)
    departs: np.ndarray  # which values differ from the overall size on clear evidence
    size_interval: tuple[float, float]
    cross_check: float  # the size by `matching_size`, which needs neither discriminator nor Gaussian process
    on_bound: str | None  # "lower" or "upper"
    simulator: str
    discriminator_auc: float  # at the theta that was tried nearest to this one
    appearance: Appearance

    @property
    def size(self) -> float:
        """The mean of the six values."""
        return float(self.theta.mean())

    @property
    def determined(self) -> np.ndarray:
        """Which values have a narrow interval."""
        return self.intervals[:, 1] / self.intervals[:, 0] <= DETERMINED_WITHIN

    @property
    def sets_differ(self) -> bool:
        """Whether the sets differ in something other than motion."""
        return self.appearance.auc > WINNING_AUC and self.appearance.power_ratio > WIDEST_POWER_RATIO

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.sets_differ:
            found.append(
                f"Even at the best thetas, the power of real and simulated scans differs by a factor of "
                f"{self.appearance.power_ratio:.1f} where motion hardly changes it. So the two sets differ "
                "in scanner, contrast, noise or processing, and theta may reflect that. Take both sets from "
                "the same protocols."
            )
        if self.on_bound == "lower":
            found.append(
                "The best theta lies on the lower bound of the search: the moving set shows no more motion "
                "than the still set. Check that the two were not swapped."
            )
        if self.on_bound == "upper":
            found.append("The best theta lies on the upper bound of the search. Raise it with --bounds.")
        low, high = self.size_interval
        if (
            not self.departs.any()
            and not low / CROSS_CHECK_SLACK <= self.cross_check <= high * CROSS_CHECK_SLACK
        ):
            found.append(
                f"The cross-check gives a size of {self.cross_check:.2f}, outside theta's interval. The "
                "motion may be of another kind than was simulated: try another --course."
            )
        if loose := [name for name, known in zip(VALUE_NAMES, self.determined, strict=True) if not known]:
            found.append(
                f"Not determined to within a factor of {DETERMINED_WITHIN:g}: {', '.join(loose)}. Without "
                "clear evidence, a value is set to the size that the others share."
            )
        return found

    def as_json(self) -> dict[str, Any]:
        """The estimate's part of theta.json."""

        def by_kind(values: np.ndarray) -> dict[str, Any]:
            return {"rotation_deg": values[:3].tolist(), "translation_mm": values[3:].tolist()}

        return {
            "format_version": FORMAT_VERSION,
            **by_kind(self.theta.round(4)),
            "size": round(self.size, 4),
            "intervals": {
                "size": np.round(self.size_interval, 4).tolist(),
                **by_kind(self.intervals.round(4)),
            },
            "confidence": CONFIDENCE,
            "cross_check_size": round(self.cross_check, 4),
            "determined": by_kind(self.determined),
            "departs_from_size": by_kind(self.departs),
            "on_bound": self.on_bound,
            "simulator": self.simulator,
            "discriminator_auc": round(self.discriminator_auc, 3),
            "sets_differ": self.sets_differ,
            "lowest_auc": round(self.appearance.auc, 3),
            "power_ratio": round(self.appearance.power_ratio, 3),
            "warnings": self.warnings,
        }


def estimate_theta(result: SearchResult, search: SearchOptions) -> ThetaEstimate:
    """Theta is the mode of the last posterior that was adopted."""
    posterior = adopted_posterior(result.stages)
    theta = posterior.mode
    low, high = posterior.interval(posterior.thetas.mean(axis=1), CONFIDENCE)
    intervals, departs = np.tile([search.lowest, search.highest], (6, 1)), np.zeros(6, dtype=bool)
    # A value's interval is from the last stage that let it differ from others. Until then it has none.
    for stage in result.stages[1:]:
        freed = stage.posterior.family.freed
        concerned = freed if freed.sum() == 1 else np.ones(6, dtype=bool)
        own = stage.posterior.interval(stage.posterior.thetas, CONFIDENCE)
        intervals[concerned] = own[concerned]
        if stage.adopted:  # the other values have moved too
            intervals = _spanning(intervals, own)
            departs |= concerned
    intervals = _spanning(intervals, theta[:, None])
    on_bound = "upper" if theta.max() * NEAR_BOUND > search.highest else None
    on_bound = "lower" if theta.max() < search.lowest * NEAR_BOUND else on_bound
    return ThetaEstimate(
        theta,
        intervals,
        departs,
        (float(min(low, theta.mean())), float(max(high, theta.mean()))),
        matching_size(result.trials, search),
        on_bound,
        result.simulator,
        nearest_trial(result.stages, result.trials).score.auc,
        result.appearance,
    )


def matching_size(trials: Sequence[Trial], search: SearchOptions) -> float:
    """The size, in degrees and mm, at which the shipped network ranks simulated and moving scans alike.

    It is the zero of `size_delta`, interpolated over the tied trials' log sizes.
    """
    tied = tied_by_size(trials)
    rising = np.maximum.accumulate([each.size_delta for each in tied])
    sizes, bounds = np.log([each.theta[0] for each in tied]), np.log([search.lowest, search.highest])
    return float(np.exp(np.interp(0, rising, sizes, *bounds)))


def _spanning(intervals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each interval (6, 2), widened to hold its row of `values`."""
    both = np.hstack([intervals, values])
    return np.column_stack([both.min(axis=1), both.max(axis=1)])
