"""Verdicts for a table of metrics."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsqc.bids.records import read_verdicts
from bidsqc.core.columns import table_rows
from bidsqc.core.errors import DataError
from bidsqc.core.findings import FLAGS, SEVERITY, Finding, flagged
from bidsqc.core.metric import Measurement, regraded
from bidsqc.core.pipeline import Pipeline
from bidsqc.core.record import Provenance, Record
from bidsqc.learn.metric_table import MetricTable
from bidsqc.pipelines import REGISTRY, load_pipeline
from bidsqc.verdicts.model import Model
from bidsqc.verdicts.model_files import load_model
from bidsqc.verdicts.policy import flag_severities, judge_scans


def predict(table: MetricTable, model_dir: Path | None) -> pd.DataFrame:
    """The table's identifying columns with each scan's verdict, in the table's order."""
    dialect = table.dialect
    pipeline = load_pipeline(dialect.profile, dialect.datatype) if dialect.profile in REGISTRY else None
    folder = model_dir or (pipeline.default_model if pipeline else None)
    if folder is None and not (pipeline and dialect.own):
        raise DataError(
            f"No shipped model applies to {table.path}. {_kind_of(table)} Measure the scans with bidsqc, "
            "or train a model on this kind of table with `bidsqc train` and give it as --model."
        )
    model = load_model(folder) if folder else None
    if model:
        _check_fit(table, model, "the shipped model" if model_dir is None else f"the model in {folder}")
    usual_suffix = next(iter(model.about.suffixes if model else pipeline.suffixes if pipeline else ()), "")
    own = pipeline if dialect.own else None
    records = _records(table, usual_suffix, own if model_dir is None else None)
    if own:
        records = _with_findings(records, table, own)
    verdicts = judge_scans(records, pipeline, model_dir).values()
    result = table.identifiers.assign(
        p_exclude=np.array([verdict.p_exclude for verdict in verdicts], dtype=float).round(4),
        quality=np.array([verdict.quality for verdict in verdicts], dtype=float).round(3),
        verdict=[verdict.decision for verdict in verdicts],
        reasons=["; ".join(reason.rstrip(".") for reason in verdict.reasons) for verdict in verdicts],
    )
    return (
        result.assign(caveat=[verdict.caveat for verdict in verdicts])
        if model and model.about.caveat
        else result
    )


def _kind_of(table: MetricTable) -> str:
    dialect = table.dialect
    if not dialect.evidence:
        return f"It is {dialect.title}."
    return f"It is {dialect.title}, whose columns have the old names but other meanings: {dialect.evidence}."


def _check_fit(table: MetricTable, model: Model, which: str) -> None:
    lacking = [name for name in model.columns if name not in table.metrics]
    needs = f" It lacks these columns, which {which} needs: {', '.join(lacking)}." if lacking else ""
    if model.about.profile != table.dialect.profile:
        raise DataError(
            f"{table.path} has the wrong profile for {which}: {table.dialect.profile}, "
            f"where the model was trained on {model.about.profile}. {_kind_of(table)}{needs}"
        )
    if lacking:
        raise DataError(f"{table.path} cannot be judged.{needs}")


def _records(table: MetricTable, usual_suffix: str, checks_of: Pipeline | None) -> list[Record]:
    """The rows as the group level would see them. They are named by line, since a table may repeat a name.

    A check of `checks_of` whose column the table lacks, as one of an earlier version does, has not passed.
    """
    names, provenance = table.metrics.columns.tolist(), Provenance(table.dialect.profile)

    @functools.cache
    def missing(suffix: str, gaps: bytes) -> dict[str, str]:
        checks = [each.name for each in checks_of.metrics_of(suffix) if each.grading] if checks_of else []
        absent = {name: f"the table has no column {name}" for name in checks if name not in names}
        return absent | dict.fromkeys(itertools.compress(names, gaps), "the table has no value")

    @functools.cache
    def listed(flags: str) -> dict[str, Finding]:
        return flagged(*FLAGS.keys() & flags.split(","))

    nothing: dict[str, object] = {}  # one for all rows
    scans = table.scans.assign(suffix=table.scans["suffix"].replace("", usual_suffix))
    return [
        Record(
            str(scan.Index),
            scan.suffix,
            "ok",
            provenance,
            values=values,
            missing=missing(scan.suffix, gaps.tobytes()),
            findings=listed(scan.flags),
            details=nothing,
            metadata=nothing,
            entities={"sub": scan.subject},
            site=scan.site or None,
            stale="older" if scan.current == "older" else None,
        )
        for scan, values, gaps in zip(
            scans.astype(object).itertuples(),
            table_rows(table.metrics),
            table.metrics.isna().to_numpy(),
            strict=True,
        )
    ]


def _with_findings(records: Sequence[Record], table: MetricTable, pipeline: Pipeline) -> list[Record]:
    """A row of bidsqc's own table has the findings of its stored record, or else those its metrics show."""
    folder, graded = table.path.parent, [each for each in pipeline.metrics if each.grading]
    stored, severities = read_verdicts(folder), flag_severities(records, graded)
    flags, mild = severities.columns.tolist(), (severities >= SEVERITY["mild"]).to_numpy()
    result = []
    for row, name, shown in zip(records, table.scans["name"].tolist(), mild, strict=True):
        record = stored[name].read_record(folder) if name in stored else None
        if record and all(math.isclose(record.values.get(key, math.nan), v) for key, v in row.values.items()):
            absent = {key: why for key, why in row.missing.items() if key not in table.metrics}
            missing = absent | dict(record.missing)
            result.append(replace(record, name=row.name, site=row.site, stale=row.stale, missing=missing))
        elif in_question := {*itertools.compress(flags, shown), *row.findings}:
            metrics = [each for each in graded if each.grading and each.grading.flag in in_question]
            listed = Measurement(row.values, findings=row.findings)
            result.append(
                replace(row, findings=regraded(listed, metrics, {}, pipeline.mimics, every=True).findings)
            )
        else:
            result.append(row)
    return result
