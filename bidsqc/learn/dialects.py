"""Whose metrics a table holds. Tools and their versions use the same names for different things."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from bidsqc.core.metric import Metric
from bidsqc.core.pipeline import Pipeline
from bidsqc.pipelines import REGISTRY, load_pipeline

TableKind = Literal["mriqc-0.x", "mriqc-22", "other"]  # what a user can say of a table

MIN_KNOWN_COLUMNS = 3
MRIQC_METRIC = re.compile(
    r"cjv|cnr|efc|fber|wm2max|qi_[12]|inu_(med|range)|(fwhm|icvs|rpve|size|spacing|snrd?|tpm_overlap)_[a-z]+"
    r"|summary_(bg|csf|gm|wm)_\w+"
)
FETMRQC_METRIC = re.compile(
    r"(centroid|rank_error|mask_volume|ncc|joint_entropy|n?mi|shannon_entropy|psnr|n?rmse|n?mae|ssim|mean|std"
    r"|median|percentile_9?5|kurtosis|variation|dilate_erode_mask|closing_mask|filter_(laplace|sobel)(_mask)?|bias)"
    r"(_(full|window|median|intersection|center|relative|cropped|not_mask))*|(seg|dl|im_size)_\w+(?<!_nan)"
)
# MRIQC's tables of BOLD and DWI runs share other names with its structural ones.
SERIES_METRIC = re.compile(r"fd_(mean|num|perc)|dvars_\w+|tsnr")
NO_METRIC = re.compile(
    r"(.*[_-])?(id|name|index|sub|subject|ses|session|run|site|date|time|age|sex|rater|ratings?|labels?|qc\w*"
    r"|quality|verdict|exclude[d]?|include[d]?|accept(ed)?|confidence|nan)([_-].*|\d+)?"
)


@dataclass(frozen=True)
class Dialect:
    """What the columns of one table mean."""

    profile: str  # a model applies only to tables with the same one
    title: str
    metrics: tuple[str, ...]  # the columns that hold metrics
    features: tuple[str, ...]  # those that a model learns from by default
    declared: Mapping[str, Metric] = field(default_factory=dict)  # bidsqc's metrics of the same names
    datatype: str | None = None
    evidence: str = ""  # what gave it away, where its name does not
    own: bool = False  # whether bidsqc wrote it
    mriqc: bool = False  # whether it holds MRIQC's structural metrics

    @property
    def base(self) -> tuple[str, ...]:
        """The metrics that were in use before the tool's own."""
        return tuple(sorted(name for name, metric in self.declared.items() if metric.baseline))

    @property
    def needing_air(self) -> list[str]:
        return [name for name, metric in self.declared.items() if metric.needs_air]


def by_columns(columns: Collection[str]) -> Dialect | None:
    """None where the columns are neither bidsqc's, nor MRIQC's structural ones, nor FetMRQC's."""
    adult = sorted(filter(MRIQC_METRIC.fullmatch, columns))
    fetal = sorted(filter(FETMRQC_METRIC.fullmatch, columns))
    if max(len(adult), len(fetal)) < MIN_KNOWN_COLUMNS or any(map(SERIES_METRIC.fullmatch, columns)):
        return _of_series(columns)
    if len(adult) >= len(fetal):
        dialect = _against_pipeline(columns, adult, load_pipeline("adult"), "MRIQC")
        return replace(dialect, mriqc=not dialect.own)
    stacks = _against_pipeline(columns, fetal, load_pipeline("fetal"), "FetMRQC")
    # Only stacks are measured both on their central slices and on all of them.
    if any(name.startswith("seg_") for name in fetal) and not any(name.endswith("_full") for name in fetal):
        return _all_metrics(
            replace(stacks, metrics=tuple(fetal)),
            "fetal-reconstruction",
            "a FetMRQC table of reconstructions",
        )
    return stacks


def of_other_metrics(numeric: Sequence[str]) -> Dialect:
    """Every numeric column is a metric, unless it is named like an identifier or a rating."""
    metrics = tuple(sorted(name for name in numeric if not NO_METRIC.fullmatch(name)))
    return Dialect("other", "a table of metrics that bidsqc does not know", metrics, metrics)


def with_mriqc_version(dialect: Dialect, values: pd.DataFrame, kind: TableKind | None) -> Dialect:
    """Tell MRIQC 22 and later from the versions before it: by `kind`, or else by the values."""
    if not dialect.mriqc or kind == "mriqc-0.x":
        return dialect
    names = ["summary_wm_median", "summary_wm_n", "summary_gm_n", "summary_bg_mad", "fber", "inu_med"]
    wm, wm_count, gm_count, air_spread, fber, bias = (v for _, v in values.reindex(columns=names).items())
    # Until then, white matter was scaled to 1000 and both tissues were eroded, which leaves little cortex.
    if kind:
        evidence = "--table-kind says so"
    elif (((wm - 1000).abs() > 1) & (gm_count > 0.5 * wm_count) & (gm_count % 1 > 0)).any():
        evidence = "its tissue statistics are weighted over whole tissues"
    elif ((air_spread == 0) | (fber < 0) | (bias < 0.5)).mean() >= 0.5:
        evidence = (
            "its images were clipped and rounded before they were measured, which erases the noise floor"
        )
    else:
        return dialect
    evidence += "" if kind else ". If it is from an earlier version, give --table-kind mriqc-0.x"
    return replace(_all_metrics(dialect, "mriqc-22", "a table from MRIQC 22 or later"), evidence=evidence)


def without_placeholders(dialect: Dialect, values: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """NaN where MRIQC or FetMRQC stored a number for something that they could not measure."""
    values = values.copy(deep=False)
    if dialect.profile == "adult" and not dialect.own:
        air = values.reindex(columns=["summary_bg_median", "summary_bg_mean"])
        values.loc[(air == 0).any(axis=1), dialect.needing_air] = None
        if "cnr" in values:  # without any air, the tissues' spread was counted twice
            values.loc[air["summary_bg_mean"] == 0, "cnr"] = None
    if dialect.profile == "fetal":
        for name in values:
            if f"{name}_nan" in cells:
                failed = cells[f"{name}_nan"].str.casefold().isin(["true", "1", "1.0"])
                values.loc[failed & (values[name] == 0), name] = None
    return values


def metric_quality(dialect: Dialect, values: pd.DataFrame) -> pd.Series:
    """Each scan's mean rank, from 0 to 1, on the metrics whose better direction is known; else NaN."""
    directed = {name: metric.better for name, metric in dialect.declared.items() if metric.better}
    signed = values[list(directed)] * [1 if better == "higher" else -1 for better in directed.values()]
    return signed.rank(pct=True).mean(axis=1)


def _of_series(columns: Collection[str]) -> Dialect | None:
    """bidsqc's table of a datatype such as BOLD, if the columns are all of that pipeline's metrics."""
    for profile, entries in REGISTRY.items():
        for datatype in list(entries)[1:]:
            pipeline = load_pipeline(profile, datatype)
            if all(metric.name in columns for metric in pipeline.metrics):
                return _against_pipeline(columns, (), pipeline, "")
    return None


def _against_pipeline(
    columns: Collection[str], published: Sequence[str], pipeline: Pipeline, tool: str
) -> Dialect:
    """bidsqc's own table if it has a metric that the tool does not publish, and else the tool's."""
    declared = {metric.name: metric for metric in pipeline.metrics if metric.name in columns}
    own = bool(declared.keys() - set(published))
    usable = (each for each in declared.values() if own or each.comparable)
    return Dialect(
        pipeline.profile,
        f"a bidsqc {pipeline.profile} table" if own else f"a table of {tool}'s metrics",
        metrics=tuple(sorted(declared if own else published)),
        features=_names(each for each in usable if not (each.geometry or each.scanner_units)),
        declared=declared,
        datatype=pipeline.datatype,
        own=own,
    )


def _all_metrics(dialect: Dialect, profile: str, title: str) -> Dialect:
    """For a table whose model never meets bidsqc's numbers, and so can learn from all but the geometry."""
    geometry = _names(each for each in dialect.declared.values() if each.geometry)
    features = tuple(name for name in dialect.metrics if name not in geometry)
    declared = {name: each for name, each in dialect.declared.items() if name in dialect.metrics}
    return replace(dialect, profile=profile, title=title, features=features, declared=declared, own=False)


def _names(metrics: Iterable[Metric]) -> tuple[str, ...]:
    return tuple(sorted(metric.name for metric in metrics))
