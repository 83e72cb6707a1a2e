"""Accept, review or exclude: one policy for every kind of scan.

A severe finding excludes, a moderate one sends to review, and a mild one is noted. A model and the scan's
peers are second opinions, which can only make the verdict worse. A person's rating outranks them all.

The participant level judges each scan here, so nothing in this module's imports may load scikit-learn.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsqc.bids.sites import some_of
from bidsqc.core.columns import metric_columns
from bidsqc.core.errors import DataError
from bidsqc.core.findings import FLAGS, SEVERITY, Grade
from bidsqc.core.metric import Metric
from bidsqc.core.pipeline import Pipeline
from bidsqc.core.record import Decision, Label, Reason, Record, Verdict
from bidsqc.ratings.labels import Labels
from bidsqc.verdicts.model import BEST_FIRST, FWHM_MM, FWHM_PARTS, Model, columns_behind, with_derived
from bidsqc.verdicts.model_files import load_model
from bidsqc.verdicts.reasons import beyond_training, driving_metrics, outlier_reasons

DECISIONS: dict[Grade, Decision] = {"mild": "accept", "moderate": "review", "severe": "exclude"}
LEAST_SEVERITY: dict[Decision, float] = {
    "accept": 0.0,
    "review": SEVERITY["moderate"],
    "exclude": SEVERITY["severe"],
}
BEST_QUALITY = 4.0
LESSER_FAULTS_WEIGHT = 0.05
ALL_PASSED = Reason("no check found a fault that matters")
OLDER = Reason("it was measured with another version of the metrics, so today's checks have not run")
MODEL_SAYS = {
    "accept": "its metrics are like those of accepted scans",
    "review": "its metrics are not clearly like those of accepted scans",
    "exclude": "its metrics are like those of excluded scans",
}


class Opinion(NamedTuple):
    """What one judge says of a scan."""

    judge: str  # "findings", "model" or "outliers"
    decision: Decision
    grounds: Sequence[Reason]
    p_exclude: float | None = None
    quality: float | None = None  # the rating that the model expects, out of 4
    abstains: bool = False  # the model asks for review only because it cannot judge the scan
    severities: Sequence[float] | None = None  # of each kind of fault, if the findings' checks have run


def judge_scans(
    records: Sequence[Record],
    pipeline: Pipeline | None,
    model_dir: Path | None = None,
    labels: Labels | None = None,
) -> dict[str, Verdict]:
    """Every record's verdict, by its name. The group level, `predict` and a single scan all come here.

    None for `model_dir` stands for the shipped model. Without a pipeline, the metrics are unknown ones.
    """
    measured = [record for record in records if record.measured]
    judged = _machine_verdicts(measured, pipeline, model_dir)
    verdicts = {
        each.name: judged.get(each.name) or Verdict(None, (Reason(each.message),) if each.message else ())
        for each in records
    }
    if labels:
        labels.check_direction({record.name: verdicts[record.name].quality for record in measured})
        for name in (record.name for record in measured):
            if name in labels.by_scan:
                verdicts[name] = _outranked(verdicts[name], labels.by_scan[name])
            elif name in labels.outdated:
                note = Reason(f"the rating by {' and '.join(labels.outdated[name])} was of an earlier image")
                verdicts[name] = replace(verdicts[name], grounds=(*verdicts[name].grounds, note))
    return verdicts


def check_model(model_dir: Path, pipelines: Sequence[Pipeline]) -> None:
    """Raise unless the model can judge the scans of one of a profile's pipelines."""
    model, profile = load_model(model_dir), pipelines[0].profile
    if model.about.profile != profile:
        raise DataError(
            f"The model in {model_dir} was trained on {model.about.profile} metrics, "
            f"and cannot judge scans of the {profile} profile."
        )
    if lacking := min((_lacking(model, pipeline) for pipeline in pipelines), key=len):
        raise DataError(
            f"The model in {model_dir} needs metrics that bidsqc does not measure: {', '.join(lacking)}."
        )


def can_judge(model_dir: Path, pipeline: Pipeline) -> bool:
    """Whether the pipeline measures all that a user's model needs. If not, its shipped model stays."""
    return not _lacking(load_model(model_dir), pipeline)


def reference_quantiles(pipeline: Pipeline) -> dict[str, list[float]]:
    """Percentiles 0, 5, ... 100 of each comparable metric, over the shipped model's accepted scans."""
    stored = load_model(pipeline.default_model).about.accepted_quantiles if pipeline.default_model else {}
    return {
        each.name: stored[each.name] for each in pipeline.metrics if each.comparable and each.name in stored
    }


def _lacking(model: Model, pipeline: Pipeline) -> list[str]:
    measured = {metric.name for metric in pipeline.metrics}
    return [name for name in model.columns if name not in measured]


def quality_of(severities: Sequence[float], decision: Decision = "accept") -> float:
    """From 0 to 4, given each kind of fault's severity. It never rises when one of them does.

    It is 4 less the worst severity, so that accept is above 2 and exclude is 1 or less, as on the raters'
    scale. The other faults take it further towards the end of its band, but never into the next.

    Where a second opinion made the `decision`, the worst fault counts as just bad enough for it. The model's
    own number would not do: blur and clipping improve it, and harmless changes move it.
    """
    *others, worst = sorted(severities) or [0.0]
    worst = min(max(worst, LEAST_SEVERITY[decision]), BEST_QUALITY)  # an absurd value's is infinite
    end_of_band = max(math.floor(worst) + 1, SEVERITY["moderate"])
    severity = end_of_band - (end_of_band - worst) * math.exp(-LESSER_FAULTS_WEIGHT * sum(others))
    return max(BEST_QUALITY - severity, 0.0)


def _machine_verdicts(
    records: Sequence[Record], pipeline: Pipeline | None, model_dir: Path | None
) -> dict[str, Verdict]:
    metrics = {metric.name: metric for metric in pipeline.metrics} if pipeline else {}
    graded = [metric for metric in metrics.values() if metric.grading]
    # A user's model of another pipeline's metrics leaves this pipeline to its shipped one.
    shipped = pipeline if pipeline and not (model_dir and can_judge(model_dir, pipeline)) else None
    folder = shipped.default_model if shipped else model_dir
    model = load_model(folder) if folder else None
    outside = {
        record.name: why
        for record in records
        if model and (why := (shipped and shipped.outside_model(record)) or _other_contrast(record, model))
    }
    by_model = (
        _model_opinions([each for each in records if each.name not in outside], model, metrics)
        if model
        else {}
    )
    outliers = outlier_reasons(records, metrics)

    verdicts = {}
    for record, checks in zip(records, _findings_opinions(records, graded), strict=True):
        second, checked = by_model.pop(record.name, None), checks.severities is not None
        if second and shipped and checked:
            # The checks suffice, and they give the quality: the shipped model takes blur for a good sign.
            second = None if second.abstains else second._replace(quality=None)
        opinions = [checks, second] if second else [checks]
        if graded and not checked and not second:
            why = outside.get(record.name, "no model applies").rstrip(".")
            opinions.append(Opinion("findings", "review", [Reason(f"nothing has checked this scan: {why}")]))
        if record.name in outliers:
            opinions.append(Opinion("outliers", "review", outliers[record.name]))
        verdicts[record.name] = _combined(opinions, model.about.caveat if model and second else None)
    return verdicts


def _combined(opinions: Sequence[Opinion], caveat: str | None) -> Verdict:
    """The worst opinion decides; of equals, the first that has something to say. The findings' is first."""
    ranked = sorted(opinions, key=lambda each: (-BEST_FIRST.index(each.decision), not each.grounds))
    checks, decision = opinions[0], ranked[0].decision
    grounds: list[Reason] = []
    p_exclude = quality = None
    for each in ranked:
        if decision == "accept" or each.decision != "accept" or each is checks:
            grounds += each.grounds
        if each.judge == "model":
            p_exclude, quality = each.p_exclude, each.quality
    if decision != "accept":
        grounds = [reason for reason in grounds if reason is not ALL_PASSED]
    if checks.severities is not None:
        quality = min(quality_of(checks.severities, decision), BEST_QUALITY if quality is None else quality)
    return Verdict(decision, tuple(grounds), p_exclude, quality, ranked[0].judge, caveat=caveat)


def _findings_opinions(records: Sequence[Record], graded: Sequence[Metric]) -> Iterator[Opinion]:
    """One for each record. It has severities only if some check has run."""
    by_flag: dict[str, list[Metric]] = defaultdict(list)
    for metric in graded:
        if metric.grading:
            by_flag[metric.grading.flag].append(metric)
    severities = flag_severities(records, graded)
    flags = list(severities.columns)
    for record, row in zip(records, severities.to_numpy(), strict=True):
        shown = {flag: each for flag, each in zip(flags, row.tolist(), strict=True) if not math.isnan(each)}
        yield _findings_opinion(record, shown, by_flag)


def flag_severities(records: Sequence[Record], graded: Sequence[Metric]) -> pd.DataFrame:
    """For each record and flag, the worst severity of its metrics, under the limits that it was measured by.

    It is NaN where none of them has a value. A flag that is so in every record has no column.
    """
    values = metric_columns(records, [metric.name for metric in graded]).to_numpy()
    rows_by_limits = defaultdict(list)
    for row, record in enumerate(records):
        rows_by_limits[str(record.provenance.settings.get("limits"))].append(row)
    worst: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(records), np.nan))
    for rows in map(np.array, rows_by_limits.values()):
        limits = records[rows[0]].provenance.settings.get("limits", {})
        for metric, column in zip(graded, values[rows].T, strict=True):
            grading = metric.grading_under(limits)
            with np.errstate(over="ignore"):  # an absurd value is infinitely severe
                worst[grading.flag][rows] = np.fmax(worst[grading.flag][rows], grading.severities(column))
    return pd.DataFrame(worst, index=range(len(records))).dropna(axis="columns", how="all")


def _findings_opinion(
    record: Record, shown: Mapping[str, float], by_flag: Mapping[str, Sequence[Metric]]
) -> Opinion:
    """`shown` is the severity that the metrics show, for each flag whose check has run."""
    faults = {flag: each for flag, each in record.findings.items() if not FLAGS[flag].processing}
    grounds = [
        Reason(each.message, flag=flag, metrics=_attempted(record, by_flag.get(flag, ())))
        for flag, each in faults.items()
    ]
    decision = DECISIONS[next(iter(faults.values())).grade] if faults else "accept"
    failed = _failed_checks(record, shown, by_flag) if record.missing else {}
    doubts = [OLDER] if record.stale == "older" else [reason for reason in failed.values() if reason]
    if doubts:
        grounds = [*doubts, *grounds] if decision == "accept" else [*grounds, *doubts]
        decision = _at_least_review(decision)
    if record.stale == "older" or not (shown or failed):
        return Opinion("findings", decision, grounds)
    found = {flag: each.severity for flag, each in faults.items()}
    # A high value without a finding is explained by another fault, so it counts for no more than that one.
    ceiling = max([SEVERITY["mild"], *found.values()])
    slight = {flag: min(each, ceiling) for flag, each in shown.items() if not FLAGS[flag].processing}
    severities = [*(slight | found).values(), *[SEVERITY["moderate"]] * bool(doubts)]
    return Opinion("findings", decision, [ALL_PASSED, *grounds], severities=severities)


def _attempted(record: Record, metrics: Sequence[Metric]) -> tuple[str, ...]:
    return tuple(each.name for each in metrics if each.name in record.missing or each.name in record.values)


def _failed_checks(
    record: Record, shown: Mapping[str, float], by_flag: Mapping[str, Sequence[Metric]]
) -> dict[str, Reason | None]:
    """By flag, the checks that could not run. Those that a scan can be accepted without give no reason."""
    failed: dict[str, Reason | None] = {}
    for flag, own in by_flag.items():
        if flag not in shown and (missing := [each for each in own if each.name in record.missing]):
            needed = tuple(each.name for each in missing if each.grading and not each.grading.optional)
            claim = f"the check for {FLAGS[flag].label} could not run"
            failed[flag] = Reason(claim, record.missing[needed[0]], metrics=needed) if needed else None
    return failed


def _at_least_review(decision: Decision) -> Decision:
    return "review" if decision == "accept" else decision


def _other_contrast(record: Record, model: Model) -> str | None:
    known = model.about.suffixes
    if known and record.suffix and record.suffix not in known:
        return f"the model was trained on {' and '.join(known)} scans, and this is {record.suffix}"
    return None


def _model_opinions(
    records: Sequence[Record], model: Model, metrics: Mapping[str, Metric]
) -> dict[str, Opinion]:
    about = model.about
    columns = [*model.columns, *(limit.metric for limit in about.limits), *FWHM_PARTS]
    table = with_derived(metric_columns(records, sorted(set(columns) - {FWHM_MM})))
    sites = np.array([record.site or "" for record in records])
    subjects = np.array([record.entities.get("sub", record.name) for record in records])
    # A model that scales by site or subject must not mix versions of the metrics.
    older = np.array([" older" * (record.stale == "older") for record in records], dtype=str)
    sites, subjects = np.char.add(sites.astype(str), older), np.char.add(subjects.astype(str), older)
    with np.errstate(all="ignore"):  # an absurd model or value ends as NaN, which is caught below
        found = model.scorer.predict(table, sites, subjects)
        qualities = model.quality(found.rating)
        doubted = np.flatnonzero(found.p_exclude >= about.review_from)
        drivers = dict(
            zip(doubted.tolist(), driving_metrics(model, table.iloc[doubted], metrics), strict=True)
        )
    doubts = beyond_training(table, found.variant, about)
    columns_of_rows = (found.p_exclude, qualities, found.variant, about.decisions(found.p_exclude))
    opinions = {}
    for row, (record, p_exclude, quality, variant, decision) in enumerate(
        zip(records, *(column.tolist() for column in columns_of_rows), strict=True)
    ):
        if variant < 0 or math.isnan(p_exclude + quality):
            opinions[record.name] = _unscored(record, model)
            continue
        grounds = [*drivers.get(row, ()), Reason(MODEL_SAYS[decision], f"p_exclude {p_exclude:.2f}")]
        if variant:
            grounds.append(Reason("judged without the metrics that it lacks"))
        abstains = row in doubts and decision == "accept"
        if own := doubts.get(row):
            grounds = {"accept": own, "review": [*own, *grounds], "exclude": [*grounds, *own]}[decision]
            decision = _at_least_review(decision)
        opinions[record.name] = Opinion("model", decision, grounds, p_exclude, quality, abstains)
    return opinions


def _unscored(record: Record, model: Model) -> Opinion:
    lacking = [
        name
        for name in model.about.variants[-1].metrics
        if any(part not in record.values for part in columns_behind(name))
    ]
    cause = next((f" ({record.missing[name]})" for name in lacking if name in record.missing), "")
    reason = f"it lacks {some_of(lacking, most=3)}{cause}" if lacking else "its values are out of range"
    grounds = [Reason(f"the model cannot judge this scan, so look at it: {reason}")]
    return Opinion("model", "review", grounds, abstains=True)


def _outranked(machine: Verdict, label: Label) -> Verdict:
    differs = label.decision != machine.decision
    overruled = [Reason(f"without the rating it would be {machine.decision}")] if differs else []
    standing = machine.grounds if machine.decision != "accept" else ()
    return replace(
        machine,
        decision=label.decision,
        grounds=(Reason(label.reason), *overruled, *standing),
        decided_by=label.decided_by,
        machine_decision=machine.decision,
        label=label,
    )
