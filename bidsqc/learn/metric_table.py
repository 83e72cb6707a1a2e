"""A table of metrics from bidsqc, MRIQC or FetMRQC, with each scan's name, subject and site."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bidsqc.bids.listed_scans import ENTITY_COLUMNS, NAME_COLUMNS, scan_names, subject_in
from bidsqc.bids.sites import (
    SITE_COLUMNS,
    SUBJECT_COLUMNS,
    loose_label,
    read_sites_of,
    spell_alike,
)
from bidsqc.core.errors import DataError
from bidsqc.io.tables import first_column, mostly_numbers, read_numbers, read_table
from bidsqc.learn import dialects
from bidsqc.learn.dialects import Dialect, TableKind
from bidsqc.pipelines import all_suffixes

SUFFIXES = {name.casefold(): name for name in all_suffixes()}
SUFFIX_IN_NAME = re.compile(rf"_({'|'.join(SUFFIXES)})$", re.IGNORECASE)


@dataclass(frozen=True)
class MetricTable:
    """All three frames are indexed by the line in the file."""

    path: Path
    dialect: Dialect
    cells: pd.DataFrame  # every column, as `read_table` gives it
    metrics: pd.DataFrame
    scans: pd.DataFrame  # name, subject, site, suffix, flags, current: text, empty where unknown

    @property
    def identifiers(self) -> pd.DataFrame:
        known = {*NAME_COLUMNS, *ENTITY_COLUMNS, *SITE_COLUMNS}
        return self.cells[[name for name in self.cells if name in known]]


def read_metric_table(path: Path, kind: TableKind | None = None) -> MetricTable:
    """`kind` outranks the guess at whose metrics these are."""

    def known_metrics(columns: Collection[str]) -> Collection[str]:
        return known.metrics if kind != "other" and (known := dialects.by_columns(columns)) else ()

    cells = read_table(path, NAME_COLUMNS, known_metrics)
    if cells.empty:
        raise DataError(f"{path} has a header but no scans.")
    known = None if kind == "other" else dialects.by_columns(cells.columns)
    dialect = known or dialects.of_other_metrics(
        [name for name in cells if name not in NAME_COLUMNS and mostly_numbers(cells[name])]
    )
    if not dialect.metrics:
        raise DataError(f"{path} has no columns of metrics. Give a table such as group_T1w.tsv.")
    if kind not in (None, "other") and not dialect.mriqc:
        raise DataError(
            f"--table-kind {kind} is for MRIQC's structural metrics, and {path} is {dialect.title}."
        )
    values = read_numbers(cells, dialect.metrics, path)
    dialect = dialects.with_mriqc_version(dialect, values, kind)
    metrics = dialects.without_placeholders(dialect, values, cells)
    return MetricTable(path, dialect, cells, metrics, _scans(cells, path))


def _scans(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    names = scan_names(cells, path)
    column = first_column(cells, SUBJECT_COLUMNS)  # FetMRQC gives every scan a made-up sub- name
    labels = (cells[column].fillna(names) if column else names).map(subject_in)
    suffixes = names.str.extract(SUFFIX_IN_NAME, expand=False).str.casefold().map(SUFFIXES)
    qc = _beside(path, names)
    if column := first_column(cells, SITE_COLUMNS):
        sites = cells[column]
    else:
        sites = labels.map(read_sites_of(path.parent, labels)).astype(object).fillna(qc["site"])
    scans = {
        "name": names,
        "subject": labels.map(loose_label),  # when in doubt, one subject: that cannot leak between folds
        "site": spell_alike(sites.fillna("")),
        "suffix": suffixes.fillna(""),
        "flags": qc["flags"].fillna(""),
        "current": qc["current"].fillna(""),
    }
    return pd.DataFrame(scans, index=cells.index)


def _beside(path: Path, names: pd.Series) -> pd.DataFrame:
    """Each scan's site, flags and `current` from the qc.tsv that the group level wrote beside the table."""
    qc_path = path.with_name("qc.tsv")
    qc = read_table(qc_path, NAME_COLUMNS) if qc_path.is_file() else pd.DataFrame()
    if "bids_name" not in qc:  # a lab's own table may have this name too
        qc = pd.DataFrame(columns=["bids_name"])
    by_name = qc.drop_duplicates("bids_name").set_index("bids_name")
    return (
        by_name.reindex(index=names, columns=["site", "flags", "current"])
        .astype(object)
        .set_axis(names.index)
    )
