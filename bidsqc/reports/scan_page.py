"""One scan's page, and the parts of it that the rating server shows."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bidsqc.bids.derivatives import page_path
from bidsqc.core.findings import FLAGS
from bidsqc.core.metric import Metric
from bidsqc.core.record import Record, Staleness, Verdict
from bidsqc.io.files import write_bytes
from bidsqc.reports.panels import Panels
from bidsqc.reports.rendering import render, render_bytes, rounded, rounded_all

STALE_LABELS: dict[Staleness, str] = {
    "unmeasured": "not measured",
    "changed": "changed since it was measured",
    "older": "older metrics",
    "gone": "left the dataset",
}


def write_scan_page(
    out_dir: Path,
    record: Record,
    verdict: Verdict,
    panels: Panels | None,
    metrics: Sequence[Metric],
    reference_quantiles: Mapping[str, Sequence[float]],
    alone: bool = False,
) -> None:
    """`panels` is None for a scan that failed or was skipped. A page that is `alone` links to no study."""
    families: dict[str, list[Metric]] = {}
    for metric in metrics:
        if metric.name in record.values or metric.name in record.missing:
            families.setdefault(metric.family, []).append(metric)
    page = render_bytes(
        "scan.html",
        title=record.name,
        alone=alone,
        families=families,
        limits={each.name: starts for each in metrics if (starts := grade_starts(each, record))},
        values={name: rounded(value) for name, value in record.values.items()},
        reference={name: _rounded_marks(*marks) for name, marks in reference_quantiles.items()},
        **_summary(record, verdict, panels, metrics),
    )
    write_bytes(out_dir / page_path(record), page)


def render_summary(record: Record, verdict: Verdict, panels: Panels, metrics: Sequence[Metric]) -> str:
    """The top of the page: the scan's name, its verdict and what was found."""
    return render("summary.html", families={}, **_summary(record, verdict, panels, metrics))


def outcome(record: Record, verdict: Verdict) -> str:
    """The word that pages show for a scan, which also names its colour."""
    return verdict.decision or ("unjudged" if record.measured else record.status)


def grade_starts(metric: Metric, record: Record) -> tuple[float, ...]:
    """The values at which mild, moderate and severe start for this scan. Empty for an ungraded metric."""
    if not metric.grading or record.stale or FLAGS[metric.grading.flag].processing:
        return ()
    own = record.provenance.settings.get("limits", {}).get(metric.name)
    usual = (metric.grading.mild, metric.grading.moderate, metric.grading.severe)
    return tuple(own or usual[: metric.grading.reachable])


@functools.lru_cache(maxsize=1024)  # they are the same on every page
def _rounded_marks(*marks: float) -> list[float | None]:
    return rounded_all(marks)


def _summary(
    record: Record, verdict: Verdict, panels: Panels | None, metrics: Sequence[Metric]
) -> dict[str, Any]:
    shown = record.values.keys() | record.missing.keys()
    named = {reason.flag for reason in verdict.grounds}
    return {
        "record": record,
        "verdict": verdict,
        "panels": panels,
        "outcome": outcome(record, verdict),
        "stale": record.stale and STALE_LABELS[record.stale],
        "flags": FLAGS,
        "other_flags": [flag for flag in record.flags if flag not in named],
        "can_place": bool(panels and panels.views[0].from_world),
        "headlines": [metric for metric in metrics if metric.headline and metric.name in shown],
    }
