"""Which metrics speak against a scan, in words that tell a person what to look for."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bidsqc.core.columns import metric_columns
from bidsqc.core.metric import Metric
from bidsqc.core.record import Reason, Record
from bidsqc.verdicts.model import PERCENTILES, Description, Model
from bidsqc.verdicts.predictor import IQR_PER_SD
from bidsqc.verdicts.protocols import protocol_groups

MOST_REASONS = 3
MOST_TRIED = 6  # several metrics may say the same
UNFAMILIAR = "it is unlike every scan that the model was trained on"

MIN_PEERS = 8
ROBUST_SDS = 4.0
MIN_SPREAD = 0.06  # as a share of the median: among near twins, a trifle is no outlier
MOST_OUTLIER_REASONS = 2


def in_words(name: str, too_high: bool, metrics: Mapping[str, Metric]) -> str:
    """What it means that a metric is too high, or too low."""
    side = "high" if too_high else "low"
    if name not in metrics:
        return f"{name} is {side}"
    metric = metrics[name]
    meaning = re.split(r"[.;] ", metric.meaning)[0].rstrip(".")
    return (
        metric.when_high if too_high else metric.when_low
    ) or f"{meaning[:1].lower()}{meaning[1:]} is {side}"


def driving_metrics(model: Model, table: pd.DataFrame, metrics: Mapping[str, Metric]) -> list[list[Reason]]:
    """For each row, the metrics that the model would doubt it least without, the weightiest first.

    Each in turn is set to its median over the accepted training scans, and weighed by the fall in p_exclude.
    """
    quantiles = model.about.accepted_quantiles
    names = [name for name in model.about.metrics if name in quantiles]
    if table.empty or not names:
        return [[] for _ in range(len(table))]
    alone = np.arange(len(table))  # each row is its own site and subject, so that no row sways another

    def p_exclude(values: pd.DataFrame) -> np.ndarray:
        return model.scorer.predict(values, alone, alone).p_exclude

    values, marks = table[names].to_numpy(), np.array([quantiles[name] for name in names])
    medians = np.median(marks, axis=1)
    usual = np.where(np.isnan(values), np.nan, medians)
    falls = p_exclude(table)[:, None] - np.transpose(
        [p_exclude(table.assign(**{name: column})) for name, column in zip(names, usual.T, strict=True)]
    )
    high = values > medians
    # One on its better side is an accident of the training sites, and is named only for want of others.
    better = np.array([str(metrics[name].better) if name in metrics else "" for name in names])
    worse = (falls > 0) & (better != np.where(high, "higher", "lower"))
    named = np.where(worse.any(axis=1, keepdims=True), worse, falls > 0)
    claims = [[in_words(name, side, metrics) for side in (False, True)] for name in names]
    marks_of = marks.tolist()
    found = []
    for row, order in enumerate(np.argsort(-falls, axis=1)):
        reasons: dict[str, Reason] = {}
        for column in order[named[row, order]][:MOST_TRIED].tolist():
            claim = claims[column][high.item(row, column)]
            if claim not in reasons and len(reasons) < MOST_REASONS:
                evidence = _among_accepted(names[column], values.item(row, column), marks_of[column])
                reasons[claim] = Reason(claim, evidence, metrics=(names[column],))
        found.append(list(reasons.values()))
    return found


def _among_accepted(name: str, value: float, quantiles: Sequence[float]) -> str:
    high = value > quantiles[len(quantiles) // 2]
    passed = bisect_left(quantiles, value) if high else len(quantiles) - bisect_right(quantiles, value)
    percentile = PERCENTILES.item(max(passed - 1, 0))
    share = "all" if percentile == 100 else f"{percentile}% of"
    return f"{name} {value:.3g}, {'above' if high else 'below'} {share} the accepted training scans"


def beyond_training(table: pd.DataFrame, variants: np.ndarray, about: Description) -> dict[int, list[Reason]]:
    """By row, why the model's answer means little: a value past a limit, or unlike any in training.

    `variants` says which of the model's variants scored each row.
    """
    found: dict[int, list[Reason]] = {}
    for index, variant in enumerate(about.variants):
        values = table[list(variant.metrics)].to_numpy()
        low, high = np.transpose([about.familiar[name] for name in variant.metrics])
        far = ((values < low) | (values > high)) & (variants == index)[:, None]
        for row in np.flatnonzero(far.any(axis=1)).tolist():
            named = {variant.metrics[i]: values[row, i] for i in np.flatnonzero(far[row])[:MOST_REASONS]}
            evidence = ", ".join(f"{name} {value:.3g}" for name, value in named.items())
            found[row] = [Reason(UNFAMILIAR, evidence, metrics=tuple(named))]
    past_limits = defaultdict(list)
    for limit in about.limits:
        values = table[limit.metric].to_numpy()
        for row in np.flatnonzero(values > limit.above).tolist():
            evidence = f"{limit.metric} {values[row]:.3g}, above {limit.above:.3g}"
            past_limits[row].append(Reason(limit.reason.rstrip("."), evidence, metrics=(limit.metric,)))
    return found | past_limits


def outlier_reasons(records: Sequence[Record], metrics: Mapping[str, Metric]) -> dict[str, list[Reason]]:
    """For scans that are far worse than the others of their site and protocol, by name.

    Only metrics that have a better direction count, and only on their worse side. Graded ones have
    limits of their own. Scans of which neither site nor timing is known cannot be told to be peers.
    """
    found: dict[str, list[Reason]] = {}
    for group in protocol_groups(records, list(metrics.values())):
        if len(group) >= MIN_PEERS and (group[0].site or group[0].metadata):
            found |= _outliers_within(group, metrics)
    return found


def _outliers_within(group: Sequence[Record], metrics: Mapping[str, Metric]) -> dict[str, list[Reason]]:
    directed = [name for name, metric in metrics.items() if metric.better and not metric.grading]
    table = metric_columns(group, directed)
    table = table.loc[:, table.count() >= MIN_PEERS]
    high_is_bad = np.array([metrics[name].better == "lower" for name in table], dtype=bool)
    lower, median, upper = table.quantile([0.25, 0.5, 0.75]).to_numpy()
    # The worse half gives the spread, since many metrics have a long tail on that side. A metric that is
    # mostly 0, or whose upper quartile is several times its median, has no typical value to be far from.
    reach = np.maximum(upper - lower, 2 * np.where(high_is_bad, upper - median, median - lower))
    spread = np.maximum(reach / IQR_PER_SD, MIN_SPREAD * np.abs(median))
    usable = (spread > 0) & (upper - lower < np.abs(median))
    values = table.to_numpy()
    distance = (values - median) * np.where(high_is_bad, 1, -1) / np.where(usable, spread, np.inf)
    names = table.columns.tolist()
    claims = [
        f"an outlier within its site and protocol: {in_words(name, high, metrics)}"
        for name, high in zip(names, high_is_bad.tolist(), strict=True)
    ]
    found = {}
    for row in np.flatnonzero((distance > ROBUST_SDS).any(axis=1)).tolist():
        reasons: dict[str, Reason] = {}
        for column in sorted(np.flatnonzero(distance[row] > ROBUST_SDS), key=lambda c: -distance[row, c]):
            evidence = f"{names[column]} {values[row, column]:.3g}, typically {median[column]:.3g}"
            reasons.setdefault(claims[column], Reason(claims[column], evidence, metrics=(names[column],)))
        found[group[row].name] = list(reasons.values())[:MOST_OUTLIER_REASONS]
    return found
