"""The methods text of a group page: how this run measured and judged the scans."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from bidsqc.core.pipeline import Pipeline
from bidsqc.core.record import Record, Verdict
from bidsqc.ratings.labels import Labels
from bidsqc.reports.methods import (
    counted,
    limits_methods,
    measuring_methods,
    outcome_methods,
    with_references,
)
from bidsqc.verdicts.model_files import load_model
from bidsqc.verdicts.policy import can_judge
from bidsqc.verdicts.reasons import MIN_PEERS, ROBUST_SDS


def methods_of(
    records: Sequence[Record],
    verdicts: Mapping[str, Verdict],
    pipeline: Pipeline,
    model_dir: Path | None,
    labels: Labels,
) -> str:
    """What this run did with the scans of one contrast, as paragraphs for a paper, with references."""
    if not any(each.measured for each in records):
        return "No scan of this kind was measured."
    own = [verdicts[each.name] for each in records]
    judging = (
        "A severe finding excluded a scan, a moderate one marked it for review, and a mild one was noted.",
        _model_methods(own, pipeline, model_dir),
        f"A scan was also marked for review if a metric was over {ROBUST_SDS:g} robust standard deviations "
        f"worse than the median of at least {MIN_PEERS} scans of its site and protocol.",
        _rating_methods(own, labels),
        outcome_methods(records, verdicts),
    )
    paragraphs = (measuring_methods(records), " ".join(judging), limits_methods(records, pipeline.metrics))
    return with_references("\n\n".join(filter(None, paragraphs)))


def _model_methods(verdicts: Sequence[Verdict], pipeline: Pipeline, model_dir: Path | None) -> str:
    scored = sum(each.p_exclude is not None for each in verdicts)
    given = model_dir if model_dir and can_judge(model_dir, pipeline) else None
    if not scored or not (folder := given or pipeline.default_model):
        return "No trained verdict model was applied to these scans."
    about = load_model(folder).about
    which = f"A verdict model given by the user ({given.name})" if given else "The verdict model of bidsqc"
    caveat = f" About that model: {about.caveat.rstrip('.')}." if about.caveat else ""
    return (
        f"{which} gave a second opinion on {counted(scored)}, from {counted(len(about.metrics), 'metric')}: "
        f"review from a probability of exclusion of {about.review_from:.2f}, and exclusion from "
        f"{about.exclude_from:.2f}.{caveat}"
    )


def _rating_methods(verdicts: Sequence[Verdict], labels: Labels) -> str:
    rated = [(each, each.label) for each in verdicts if each.label]
    if not rated:
        return "No visual ratings were used."
    raters = {rater for _, label in rated for rater in label.ratings}
    changed = sum(each.decision != each.machine_decision for each, _ in rated)
    disputed = sum(label.disputed for _, label in rated)
    return (
        f"Ratings of {counted(len(rated))} by {counted(len(raters), 'rater')}, from 0 to 4, outranked all "
        f"this and changed {counted(changed, 'verdict')}: a mean below {labels.limits.exclude_below:.3g} "
        f"excluded a scan, and one of {labels.limits.accept_from:.3g} or more accepted it."
        + f" The raters disagreed on {counted(disputed)}, which stayed in review."
        * bool(disputed)
    )
