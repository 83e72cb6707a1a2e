"""Where a value lies among the reference scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsqc.core.metric import Metric

TAIL_PERCENT = 5


@dataclass(frozen=True)
class Place:
    """A strip to draw, in percent of its width, and the same in words."""

    words: str
    value: float
    middle_half: tuple[float, float]
    most: tuple[float, float]  # all but the two tails
    worse_than_most: bool


def place_among(quantiles: Sequence[float] | None, value: float | None, metric: Metric) -> Place | None:
    """`quantiles` are evenly spaced percentiles, from 0 to 100."""
    if quantiles is None or value is None or len(quantiles) < 2:
        return None
    marks, percents = np.asarray(quantiles, float), np.linspace(0, 100, len(quantiles))
    tied = marks == value
    percentile = percents[tied].mean() if tied.any() else np.interp(value, marks, percents)
    if value < marks[0] or value > marks[-1]:
        words = "below all" if value < marks[0] else "above all"
    else:
        # A tail is too sparse to say more than that the value lies in it.
        share = min(max(percentile, 100 - percentile), 100 - TAIL_PERCENT)
        words = f"{'above' if percentile >= 50 else 'below'} {share:.0f}%"

    points = np.append(np.interp([TAIL_PERCENT, 25, 75, 100 - TAIL_PERCENT], percents, marks), value)
    span = np.ptp(points)
    low, lower, upper, high, at = 4 + 92 * (points - points.min()) / span if span else [50] * 5
    worse = {"higher": percentile < TAIL_PERCENT, "lower": percentile > 100 - TAIL_PERCENT, None: False}
    return Place(words, at, (lower, upper), (low, high), bool(worse[metric.better]))
