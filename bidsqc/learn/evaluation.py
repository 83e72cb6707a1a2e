"""The content of evaluation.json, held_out.tsv and rate_again.tsv, all from held-out predictions."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bidsqc.learn.rated_scans import RatedScans
from bidsqc.learn.scores import all_scores, auc, gain, intervals
from bidsqc.learn.training import TrainingResult
from bidsqc.ratings.labels import Labels
from bidsqc.verdicts.model import BEST_FIRST, Description, Predictions
from bidsqc.verdicts.predictor import rows_by_group

FORMAT_VERSION = 1


def evaluate(
    trained: TrainingResult, baselines: Mapping[str, tuple[Predictions, list[str]]]
) -> dict[str, Any]:
    """The content of evaluation.json. `baselines` is what `diagnostics.baselines` gives."""
    study, plan, about = trained.study, trained.plan, trained.model.about
    sites = {str(study.sites[rows[0]]): rows for rows in rows_by_group(study.sites)}
    return {
        "format_version": FORMAT_VERSION,
        **scored(study, trained.held_out),
        "recipe": plan.paper,
        "task": plan.task,
        "cv": plan.cv,
        "scale": study.scale.name,
        "exclude_below": study.scale.signed(study.scale.exclude_below),
        "thresholds": {"review_from": about.review_from, "exclude_from": about.exclude_from},
        "verdicts": verdict_counts(trained.held_out.p_exclude, study.grades, about),
        "gains": _gains(study, trained.held_out.p_exclude, baselines["best_single_metric"][0].p_exclude),
        "sites": {site: scored(study, trained.held_out, rows) for site, rows in sites.items() if site},
        "baselines": {
            name: scored(study, found) | {"metrics": used} for name, (found, used) in baselines.items()
        },
        "features": list(plan.features),
        "steps": about.variants[0].steps,
        "metrics_kept": len(about.variants[0].metrics),
        "folds": [
            {
                "held_out": str(study.sites[fold.test[0]]) if plan.cv == "site" else f"fold {number}",
                "scans": len(fold.test),
                "metrics_kept": len(fold.choice.scorer.variants[0].metrics),
                "steps": fold.choice.scorer.variants[0].steps,
            }
            for number, fold in enumerate(trained.folds, 1)
        ],
    }


def _gains(
    study: RatedScans, p_exclude: np.ndarray, by_one_metric: np.ndarray
) -> dict[str, dict[str, float]]:
    """By how much the model does better than the best single metric, and than accepting every scan."""
    excluded = study.excluded
    more_right = ((p_exclude >= 0.5) == excluded).astype(int) - ~excluded

    def more_auc(rows: np.ndarray) -> float:
        return auc(p_exclude[rows], excluded[rows]) - auc(by_one_metric[rows], excluded[rows])

    return {
        "auc_over_best_single_metric": gain(more_auc, study.subjects),
        "accuracy_over_accept_everything": gain(lambda rows: float(more_right[rows].mean()), study.subjects),
    }


def scored(study: RatedScans, found: Predictions, rows: np.ndarray | slice = slice(None)) -> dict[str, Any]:
    """The scores of these rows, with their intervals and counts."""
    columns = [column[rows] for column in (found.p_exclude, found.rating, study.excluded, study.rating)]
    counts = {"scans": len(columns[0]), "excluded": int(columns[2].sum())}
    return all_scores(*columns) | counts | {"intervals": intervals(study.subjects[rows], *columns)}


def verdict_counts(
    p_exclude: np.ndarray, grades: np.ndarray, about: Description
) -> dict[str, dict[str, int]]:
    """How many scans got each verdict, by what the raters said of them (`RatedScans.grades`)."""
    found = about.decisions(p_exclude)
    return {
        f"rated_{grade}": {name: int((found[grades == grade] == name).sum()) for name in BEST_FIRST}
        for grade in ("accept", "doubtful", "exclude")
    }


def held_out_table(trained: TrainingResult) -> pd.DataFrame:
    """Each scan's fold, mean rating, and prediction by the model that had not seen it."""
    study, found = trained.study, trained.held_out
    fold = np.zeros(len(study), dtype=int)
    for number, each in enumerate(trained.folds, 1):
        fold[each.test] = number
    scans = {"bids_name": study.names, "subject": study.subjects, "site": study.sites, "fold": fold}
    numbers = {
        "rating": study.scale.signed(study.rating),
        "predicted_rating": study.scale.signed(found.rating),
        "p_exclude": found.p_exclude,
    }
    verdict = trained.model.about.decisions(found.p_exclude)
    return pd.DataFrame(
        scans | {name: values.round(4) for name, values in numbers.items()} | {"verdict": verdict}
    )


def rate_again(trained: TrainingResult, labels: Labels) -> pd.DataFrame:
    """`bids_name` and `reason`: contradicted scans first, then disputed ones, then doubtful ones."""
    reasons = defaultdict(list)
    study, p_exclude = trained.study, trained.held_out.p_exclude
    verdicts, grades = trained.model.about.decisions(p_exclude), study.grades
    for row in (-abs(p_exclude - study.excluded)).argsort(kind="stable"):
        if {verdicts[row], grades[row]} == {"accept", "exclude"}:
            reasons[str(study.names[row])].append(
                f"contradicted: rated {grades[row]}, but its held-out p_exclude is {p_exclude[row]:.2f}"
            )
    for name, label in labels.by_scan.items():
        if label.disputed:
            reasons[name].append("disputed: one rater excludes it and another accepts it")
    for name, label in labels.by_scan.items():
        if 0 in labels.limits.bands(list(label.ratings.values())):
            reasons[name].append("doubtful: a rater put it between exclude and accept")
    return pd.DataFrame(
        [(name, "; ".join(each)) for name, each in reasons.items()], columns=["bids_name", "reason"]
    )


def with_nulls(content: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(content, dict):
        return {key: with_nulls(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [with_nulls(value) for value in content]
    return None if isinstance(content, float) and math.isnan(content) else content
