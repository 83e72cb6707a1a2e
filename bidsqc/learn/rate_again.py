"""The scans whose ratings deserve a second look."""

from collections import defaultdict

import pandas as pd

from bidsqc.learn.evaluation import decisions
from bidsqc.learn.labels import Labels
from bidsqc.learn.training import Trained


def rate_again(trained: Trained, labels: Labels) -> pd.DataFrame:
    """`bids_name` and `reason`: contradicted scans first, then disputed ones, then doubtful ones."""
    reasons = defaultdict(list)
    study, p_exclude = trained.study, trained.held_out.p_exclude
    verdicts = decisions(p_exclude, trained.model.about)
    for row in (-abs(p_exclude - study.excluded)).argsort(kind="stable"):
        if verdicts[row] == ("accept" if study.excluded[row] else "exclude"):
            rated = "exclude" if study.excluded[row] else "usable"
            reasons[str(study.names[row])].append(
                f"contradicted: rated {rated}, but its held-out p_exclude is {p_exclude[row]:.2f}"
            )
    bands = pd.Series(labels.scale.bands(labels.ratings["rating"].to_numpy()))
    by_scan = bands.groupby(labels.ratings["bids_name"])
    worst, best = by_scan.min(), by_scan.max()
    for name in worst.index[(worst < 0) & (best >= 0)]:
        reasons[name].append("disputed: one rater excludes it and another does not")
    for name in labels.ratings["bids_name"][bands == 0].unique():
        reasons[name].append("doubtful: rated between exclude and accept")
    return pd.DataFrame(
        [(name, "; ".join(each)) for name, each in reasons.items()], columns=["bids_name", "reason"]
    )
