"""The page of all scans of one contrast."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bidsqc.bids.derivatives import page_path
from bidsqc.core.columns import metric_columns
from bidsqc.core.metric import Metric
from bidsqc.core.record import Record, Verdict
from bidsqc.io.files import write_bytes, write_text
from bidsqc.reports.links import NO_SITE, link_to, listing_path
from bidsqc.reports.page import Section, chart_library, has_charts, lay_out
from bidsqc.reports.panels import thumbnail_path
from bidsqc.reports.rendering import render_bytes, rounded, rounded_all, sentence
from bidsqc.reports.scan_page import STALE_LABELS, outcome

WORST_FIRST = ("failed", "exclude", "review", "unjudged", "accept", "skipped")
TITLES = {"bold": "BOLD runs", "dwi": "DWI runs"}
EXTREMES_SHOWN = 3
QUANTILES = 101

Row = dict[str, Any]


def write_group_page(
    out_dir: Path,
    suffix: str,
    records: Sequence[Record],
    verdicts: Mapping[str, Verdict],
    metrics: Sequence[Metric],
    sections: Sequence[Section],
    differences: Sequence[Any],
    notes: Sequence[str],
    methods: str,
    contrasts: Sequence[str] = (),
) -> None:
    """Write the page, and the listing that its scans' pages read. `contrasts` are all those of the study.

    `differences` are those of `verdicts.protocols`. The charts leave out results of an older version.
    """
    judged = {record.name: verdicts.get(record.name, Verdict(None)) for record in records}
    records = sorted(records, key=lambda record: _badness(record, judged[record.name]))
    motion = next((metric for metric in metrics if metric.headline), None)
    rows = [_row(out_dir, record, judged[record.name], motion) for record in records]
    by_site: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["site"] == NO_SITE, row["site"])):
        by_site[row["site"]].append(row)
    values = _values_by_metric(records, metrics)
    columns = [_column(metric, values[metric.name]) for metric in metrics if metric.name in values]
    rated = [row for row in rows if row["rated"] and not row["disputed"]]
    laid_out = lay_out(sections)
    page = render_bytes(
        "group.html",
        title=TITLES.get(suffix, f"{suffix} scans"),
        suffix=suffix,
        contrasts=contrasts,
        rows=rows,
        by_name={row["name"]: row for row in rows},
        verdicts=judged,
        counts=Counter(row["outcome"] for row in rows),
        site_counts={site: Counter(row["outcome"] for row in each) for site, each in by_site.items()},
        named_sites=len(by_site.keys() - {NO_SITE}),
        flags=Counter(flag for record in records for flag in record.flags),
        metrics=columns,
        pictured=any(row["thumbnail"] for row in rows),
        motion=motion,
        extremes={site: found for site, each in by_site.items() if (found := _motion_extremes(each))},
        disputed=[row for row in rows if row["disputed"]],
        overruled=[row for row in rated if row["machine"] not in ("review", row["outcome"])],
        settled=[row for row in rated if row["machine"] == "review"],
        differences=differences,
        unmeasured=[record for record in records if not record.measured],
        caveats=sorted({each.caveat for each in judged.values() if each.caveat}),
        notes=notes,
        sections=laid_out,
        methods=methods,
        no_site=NO_SITE,
        plotly=chart_library() if has_charts(laid_out) else None,
    )
    write_bytes(out_dir / f"group_{suffix}.html", page)
    listing = {
        "rows": rows,
        "quantiles": {name: _quantiles(each) for name, each in values.items()},
        "measured": sum(record.measured and not record.stale for record in records),
    }
    write_text(out_dir / listing_path(suffix), f"showStudy({json.dumps(listing, separators=(',', ':'))});\n")


def _badness(record: Record, verdict: Verdict) -> tuple[int, float, float, str]:
    quality = 4.0 if verdict.quality is None else verdict.quality
    return WORST_FIRST.index(outcome(record, verdict)), quality, -(verdict.p_exclude or 0), record.name


def _row(out_dir: Path, record: Record, verdict: Verdict, motion: Metric | None) -> Row:
    page, thumbnail = page_path(record), thumbnail_path(record)
    reasons = [str(each) for each in verdict.grounds] or [record.message or ""]
    behind = [name for each in verdict.grounds for name in each.metrics if name in record.values]
    return {
        "name": record.name,
        "label": record.name.removesuffix(f"_{record.suffix}"),
        "link": link_to(str(page)) if (out_dir / page).is_file() else None,
        "thumbnail": link_to(str(thumbnail)) if record.measured and (out_dir / thumbnail).is_file() else None,
        "site": record.site or NO_SITE,
        "outcome": outcome(record, verdict),
        "machine": verdict.machine_decision,
        "decided_by": verdict.decided_by,
        "quality": rounded(verdict.quality),
        "p_exclude": rounded(verdict.p_exclude),
        "motion": rounded(record.values.get(motion.name) if motion and not record.stale else None),
        "flags": {flag: finding.grade for flag, finding in record.findings.items()},
        "metrics": {name: rounded(record.values[name]) for name in behind},
        "reasons": " ".join(f"{sentence(each).rstrip('.')}." for each in reasons if each),
        "rated": verdict.machine_decision is not None,
        "disputed": bool(verdict.label and verdict.label.disputed),
        "stale": record.stale and STALE_LABELS[record.stale],
    }


def _values_by_metric(records: Sequence[Record], metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """With NaN for a scan that has no value or is not current. A metric without any value is left out."""
    table = metric_columns(records, [metric.name for metric in metrics])
    table.loc[[bool(record.stale) for record in records]] = np.nan
    return {name: table[name].to_numpy() for name in table.dropna(axis="columns", how="all").columns}


def _column(metric: Metric, values: np.ndarray) -> dict[str, Any]:
    hints = (metric.meaning, metric.note)
    return {
        "name": metric.name,
        "family": metric.family,
        "unit": metric.unit,
        "better": metric.better,
        "meaning": " ".join(f"{sentence(hint).rstrip('.')}." for hint in hints if hint),
        "values": rounded_all(values),
    }


def _motion_extremes(rows: Sequence[Row]) -> tuple[list[Row], list[Row]] | None:
    """The stillest and the most moved scans, from the outside in. No scan is among both."""
    ranked = sorted((row for row in rows if row["motion"] is not None), key=lambda row: row["motion"])
    count = min(EXTREMES_SHOWN, len(ranked) // 2)
    return (ranked[:count], ranked[::-1][:count]) if count else None


def _quantiles(values: np.ndarray) -> list[float | None]:
    """Evenly spaced, from the least to the greatest. Of a small study, they are its values."""
    known = np.sort(values[~np.isnan(values)])
    return rounded_all(known if len(known) <= QUANTILES else np.quantile(known, np.linspace(0, 1, QUANTILES)))
