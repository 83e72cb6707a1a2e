"""From a table of metrics and people's ratings to the scans and features that a model learns from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bidsqc.bids.listed_scans import NAME_COLUMNS
from bidsqc.bids.sites import some_of
from bidsqc.core.errors import DataError
from bidsqc.core.settings import RatingOptions
from bidsqc.io.tables import column_name, read_table
from bidsqc.learn.dialects import metric_quality
from bidsqc.learn.metric_table import MetricTable
from bidsqc.ratings.labels import RATINGS_SUMMARY, Labels, decide, read_labels
from bidsqc.ratings.reading import RatingSources
from bidsqc.ratings.scales import ONE_TO_FOUR, Doubtful, Scale
from bidsqc.ratings.tables import SAY_THE_SCALE, parse_table, rating_columns
from bidsqc.ratings.voxels import voxels_in_results
from bidsqc.verdicts.model import with_derived

logger = logging.getLogger(__name__)

MAX_MISSING = 0.5  # the share of the rated scans that may lack a feature


@dataclass(frozen=True)
class RatedScans:
    """One entry for each scan in every field. An unknown site is the empty string."""

    metrics: pd.DataFrame
    rating: np.ndarray  # the mean over raters, on `scale`
    names: np.ndarray
    subjects: np.ndarray
    sites: np.ndarray
    scale: Scale
    grades: np.ndarray  # what the raters said: "exclude", "doubtful" or "accept"
    excluded: np.ndarray  # what is learned, once doubtful ratings are settled

    def __len__(self) -> int:
        return len(self.rating)

    def take(self, rows: np.ndarray) -> Self:
        """The scans in these rows."""
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, metrics=self.metrics.iloc[rows], **arrays)


def table_labels(
    table: MetricTable, options: RatingOptions | None = None, revised: Sequence[Path] = ()
) -> Labels:
    """The labels of the table's scans: from its columns, and from `options.paths` or the ratings beside it.

    A scan's ratings in files replace those in the table, and `revised` ones replace both.
    """
    options = options or RatingOptions()
    names, folder = table.scans["name"], table.path.parent
    if (repeated := names[names.duplicated()]).size:
        raise DataError(
            f"{table.path}, line {repeated.index[0]}: {repeated.iloc[0]} is listed twice. Give each scan one "
            "row and its own name in a bids_name column; several ratings of a scan go in --ratings."
        )
    sources = RatingSources(options)
    columns = rating_columns(table.cells, options.columns)
    elsewhere = [name for name in options.columns if column_name(name) not in columns]
    if columns:
        sources.add_table(parse_table(table.path, table.cells, columns, holds_metrics=True))
    if not options.paths and (elsewhere or not options.columns):
        _add_ratings_beside(folder, sources)
    for path in revised:
        sources.add(path, revised=True)
    is_results = (folder / "qc.tsv").is_file() and any(folder.glob("sub-*/"))
    labels = read_labels(
        options,
        names,
        voxels_of=voxels_in_results(folder),
        memory_dir=folder if is_results else None,
        sources=sources,
        subjects=dict(zip(names, table.scans["subject"], strict=True)),
    )
    if lacking := [name for name in elsewhere if column_name(name) not in sources.columns]:
        raise DataError(
            f"{table.path} has no column {', '.join(lacking)}. "
            f"It has {some_of(table.cells.columns, most=15)}."
        )
    if labels.by_scan:
        _check_direction(table, labels, options)
        return labels
    if labels.unmatched:
        raise DataError(
            f"The rated names match no scan in {table.path.name}: {some_of(labels.unmatched)}. "
            f"Its scans are named like {names.iloc[0]}."
        )
    raise DataError(
        f"There are no ratings in {' or '.join(map(str, [table.path, *options.paths]))}. Name their columns "
        "with --label or their file with --ratings, or rate scans with `bidsqc rate`."
    )


def _check_direction(table: MetricTable, labels: Labels, options: RatingOptions) -> None:
    quality = metric_quality(table.dialect, table.metrics)
    labels.check_direction(dict(zip(table.scans["name"], quality, strict=True)))
    guessed = labels.scale == ONE_TO_FOUR and not options.scale and "scale" not in table.cells
    if guessed and quality.isna().all() and labels.table["rating"].max() <= ONE_TO_FOUR.out_of_four(3):
        raise DataError(
            f"The ratings for {table.path} run from 1 to 3 at most, where 1 may be the best or the worst, "
            f"and bidsqc knows none of the metrics to tell by. {SAY_THE_SCALE}"
        )


def _add_ratings_beside(folder: Path, sources: RatingSources) -> None:
    """ratings/, and those rows of the group level's ratings.tsv that came from elsewhere."""
    store, summary = folder / "ratings", folder / RATINGS_SUMMARY
    if store.exists():
        sources.add(store)
    if not summary.is_file():
        return
    cells = read_table(summary, NAME_COLUMNS)
    if not store.exists() or not {"source", "rated_at"} <= set(cells):
        sources.add(summary)
    elif "kept_outside" in cells:
        sources.add_table(parse_table(summary, cells[cells["kept_outside"] == "yes"], ["rating"]))


def rated_scans(table: MetricTable, labels: Labels, doubtful: Doubtful = "middle") -> RatedScans:
    """The scans that have metrics and a label. `doubtful` says what each doubtful rating becomes first."""
    scale, limits, names = labels.scale, labels.limits, table.scans["name"]
    means, excluded = {}, {}
    for name, label in labels.by_scan.items():
        if len(ratings := _settled(np.array(list(label.ratings.values())), doubtful, labels)):
            means[name] = scale.from_out_of_four(ratings).mean()
            excluded[name] = decide(ratings.tolist(), limits)[0] == "exclude"
    rating = names.map(means).astype(float)
    empty = rating.notna() & table.metrics.isna().all(axis=1)
    if empty.any():
        logger.warning("These rated scans have no metrics and were left out: %s.", some_of(names[empty]))
    older = rating.notna() & (table.scans["current"] == "older")
    if older.any():
        logger.warning(
            "These rated scans have the numbers of an older bidsqc, and were left out until the participant "
            "level measures them again: %s.",
            some_of(names[older]),
        )
    rows = rating.notna() & ~empty & ~older
    if not rows.any():
        raise DataError(f"No scan in {table.path} has both current metrics and a rating that counts.")
    rated, subjects, sites = (
        table.scans.loc[rows, key].to_numpy(dtype=str) for key in ("name", "subject", "site")
    )
    decisions = np.array([labels.by_scan[name].decision for name in rated])
    return RatedScans(
        *(with_derived(table.metrics[rows]), rating[rows].to_numpy(), rated, subjects, sites, scale),
        grades=np.where(decisions == "review", "doubtful", decisions),
        excluded=np.array([excluded[name] for name in rated]),
    )


def _settled(ratings: np.ndarray, policy: Doubtful, labels: Labels) -> np.ndarray:
    """Ratings out of 4, with each doubtful one left, dropped, made the worst, or made just acceptable."""
    doubtful = labels.limits.bands(ratings) == 0
    if policy in ("middle", "drop"):
        return ratings if policy == "middle" else ratings[~doubtful]
    # On a scale of three grades, nothing lies between doubtful and the best.
    acceptable = 4 if labels.scale.quality == (0, 1, 4) else labels.limits.accept_from
    return np.where(doubtful, acceptable if policy == "accept" else 0, ratings)


def choose_features(
    table: MetricTable, study: RatedScans, options: RatingOptions, named: Sequence[str] = ()
) -> tuple[str, ...]:
    """The dialect's features or the named metrics, but never a column of ratings, nor a mostly empty one."""
    wanted = sorted({column_name(name) for name in named}) or table.dialect.features
    if unknown := [name for name in wanted if name not in table.dialect.metrics]:
        raise DataError(f"These are not among the metrics of {table.path}: {', '.join(unknown)}.")
    missing = study.metrics[list(wanted)].isna().mean()
    rated = rating_columns(table.cells, options.columns)
    features = tuple(name for name in wanted if name not in rated and missing[name] <= MAX_MISSING)
    if sparse := missing.index[missing > MAX_MISSING].tolist():
        logger.warning("Most rated scans lack these metrics, which were left out: %s.", some_of(sparse))
    if not np.any(study.metrics[list(features)].nunique() > 1):
        raise DataError(f"No metric in {table.path} varies between the rated scans.")
    return features


def rated_suffixes(table: MetricTable, study: RatedScans) -> tuple[str, ...]:
    """The contrasts of the rated scans. The published adult tables name none, and hold T1w scans."""
    suffixes = set(table.scans["suffix"][table.scans["name"].isin(study.names)]) - {""}
    return tuple(sorted(suffixes)) or (
        ("T1w",) if (table.dialect.profile, table.dialect.datatype) == ("adult", "anat") else ()
    )
