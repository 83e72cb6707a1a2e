"""Ratings in a table: their columns, their scale, and the rest of each row."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import pandas as pd
from pydantic import ValidationError

from bidsqc.bids.listed_scans import scan_names
from bidsqc.bids.names import scan_name
from bidsqc.bids.sites import some_of
from bidsqc.core.errors import DataError, UsageError
from bidsqc.core.settings import RatingOptions
from bidsqc.io.tables import column_name, first_column, read_dates, read_numbers
from bidsqc.ratings.formats import invalid_fields
from bidsqc.ratings.scales import ONE_TO_FOUR, THREE_LEVELS, ZERO_TO_FOUR, Scale, own_scale, parse_scale
from bidsqc.ratings.store import Orientation, Rating

logger = logging.getLogger(__name__)

RATING_COLUMN = re.compile(r"rater[_-]?\d+|rating([_-]?\d+)?|qcglobal")
RATER_COLUMNS = ("rater", "rater_id", "rater_name", "rated_by", "reviewer")
DETAIL_COLUMNS = ["artifacts", "comments", "orientation", "bad_slices", "queue", "voxel_sha256"]
WORDS = {"exclude": "-1", "fail": "-1", "doubtful": "0", "review": "0", "accept": "1", "pass": "1"}
BROKEN_CELL = re.compile(r"#(?!n/a).*|[-+]?inf(inity)?|.*e\+?\d{3,}", re.IGNORECASE)
SAY_THE_SCALE = (
    'Give the scale from its worst rating to its best, as --scale or in a column named scale: "0 to 4" '
    '(bidsqc\'s), "1 to 4" (MRIQC\'s), or one such as "3 to 1", where 1 is good.'
)


@dataclass(frozen=True)
class RatingTable:
    """The rated rows of a table. All frames are indexed by the line in the file."""

    path: Path
    cells: pd.DataFrame  # every column, as text
    names: pd.Series  # of the scans
    numbers: pd.DataFrame  # a column for each column of ratings, as written; NaN where there is none
    scale: Scale | None  # None until it is known
    rater: str = ""  # stands in where the table names nobody
    holds_metrics: bool = False  # whether this is the table that a model is trained on
    revised: bool = False  # whether its ratings replace all earlier ones

    @property
    def values(self) -> pd.Series:
        """The ratings, by line and column."""
        return self.numbers.stack().dropna()


def rating_columns(cells: pd.DataFrame, named: Sequence[str]) -> list[str]:
    """Those of the named columns that the table has, or else those whose names say that they are ratings."""
    found = [name for name in map(column_name, named) if name in cells]
    return sorted(set(found or filter(RATING_COLUMN.fullmatch, cells.columns)))


def parse_table(path: Path, cells: pd.DataFrame, columns: Sequence[str], **fields: Any) -> RatingTable:
    """The ratings in these columns of a table from `read_table`, with their scale if the table states it."""
    texts = cells[list(columns)].astype("str")
    for (line, column), cell in texts.stack().dropna().items():
        if BROKEN_CELL.fullmatch(cell):  # a metric may be lost so, but this may have been an exclusion
            raise DataError(f'{path}, line {line}, column {column}: "{cell[:40]}" is not a rating.')
    worded = texts.apply(lambda column: column.str.casefold().map(WORDS))
    numbers = read_numbers(worded.astype(object).fillna(texts), columns, path).dropna(how="all")
    cells = cells.loc[numbers.index]
    # In FetMRQC's tables, `name` is anonymised and `im` is the stack's path.
    with_paths = "im" in cells and "bids_name" not in cells and not fields.get("holds_metrics")
    names = scan_names(cells.assign(bids_name=cells["im"]) if with_paths else cells, path)
    scale = THREE_LEVELS if worded.notna().any(axis=None) else _stated_scale(cells, path)
    return RatingTable(path, cells, names, numbers, scale, **fields)


def real_names(cells: pd.DataFrame) -> dict[str, str]:
    """The `bids_name` for each anonymised name, if the table is FetMRQC's list of stacks."""
    if not {"name", "im"} <= set(cells):
        return {}
    return {alias: scan_name(image) for alias, image in cells[["name", "im"]].dropna().to_numpy()}


def _stated_scale(cells: pd.DataFrame, path: Path) -> Scale | None:
    if "scale" not in cells or cells["scale"].isna().all():
        return ZERO_TO_FOUR if {"source", "rated_at"} <= set(cells) else None  # the group level's ratings.tsv
    scales = set()
    for line, cell in cells["scale"].dropna().drop_duplicates().items():
        try:
            scales.add(parse_scale(cell))
        except ValueError as error:
            raise DataError(f"{path}, line {line}, column scale: {error}.") from error
        if len(scales) > 1:
            raise DataError(f"{path}, line {line}, column scale: a table can have one scale only.")
    return scales.pop()


def with_scales(
    tables: Sequence[RatingTable], options: RatingOptions, beside_files: bool
) -> tuple[list[RatingTable], Scale]:
    """The tables, each with its scale, and the study's scale: the one that carries the user's limits.

    `beside_files` says whether there are rating files too, which are out of 4.
    """
    given = parse_scale(options.scale) if options.scale else _labs_own_scale(tables, options.exclude_below)
    known: list[RatingTable] = []
    for table in tables:
        earlier = known[0].scale if known else None
        known.append(replace(table, scale=table.scale or given or _guess_scale(table, earlier)))
    scales = {table.scale for table in known if table.scale} | ({ZERO_TO_FOUR} if beside_files else set())
    main = given or next((table.scale for table in known if table.holds_metrics), None)
    if main is None and len(scales) > 1 and (options.exclude_below, options.accept_from) != (None, None):
        raise UsageError(
            f"The ratings are on several scales ({some_of(sorted(each.name for each in scales))}). "
            "Say with --scale which of them --exclude-below and --accept-from are on."
        )
    main = main or (scales.pop() if len(scales) == 1 else ZERO_TO_FOUR)
    limited = main.with_limits(options.exclude_below, options.accept_from)
    return [replace(table, scale=limited) if table.scale == main else table for table in known], limited


def _labs_own_scale(tables: Sequence[RatingTable], exclude_below: float | None) -> Scale | None:
    """With --exclude-below, ratings that fit no known scale are on one from their lowest to their highest."""
    unstated = [table for table in tables if table.scale is None]
    if exclude_below is None or not unstated:
        return None
    values = {value for table in unstated for value in table.values}
    beyond = {value for value in (*values, exclude_below) if not 0 <= value <= 4}  # one alone may be a slip
    is_own = values == {0, 1} or (len(beyond) > 1 and max(map(abs, values)) > 1)
    return (
        own_scale(min(values), max(values)) if is_own and min(values) < exclude_below <= max(values) else None
    )


def _guess_scale(table: RatingTable, earlier: Scale | None) -> Scale:
    """`earlier` is the scale of the first table, which a few revised ratings cannot show by themselves."""
    values, columns = table.values, list(table.numbers)
    lowest, highest = values.min(), values.max()
    if lowest < 0 and (values.abs() <= 1).mean() > 0.9:
        return THREE_LEVELS
    if table.revised and earlier and (earlier != THREE_LEVELS or highest <= 1):
        return earlier
    from_fetmrqc = columns == ["qcglobal"] or (
        columns == ["rating"] and {"centroid", "im"} & set(table.cells)
    )
    if from_fetmrqc or lowest < 1 < highest:
        return ZERO_TO_FOUR
    if not table.holds_metrics and 1 <= lowest < ONE_TO_FOUR.exclude_below and highest <= 4:
        line, column = values.idxmin()
        raise DataError(
            f"{table.path}, line {line}, column {column}: {lowest:g} is the lowest rating, which is "
            f"exclude on the scale 1 to 4, but not on 0 to 4. {SAY_THE_SCALE}"
        )
    if columns == ["rating"] and not table.holds_metrics and (earlier != THREE_LEVELS or highest > 1):
        if lowest >= 1 and values.between(2, ONE_TO_FOUR.accept_from, inclusive="left").any():
            logger.warning(
                "%s was read on the scale 0 to 4, on which 2 is accept. %s", table.path, SAY_THE_SCALE
            )
        return ZERO_TO_FOUR
    if highest > 1:
        return ONE_TO_FOUR
    given = " or ".join(f"{value:g}" for value in sorted(set(values))[:3])
    raise DataError(
        f"The ratings in {table.path} are all {given}"
        f"{', a single class' if lowest == highest else ''}, which does not tell their scale. Give --scale: "
        "0-1 if 0 is exclude and 1 accept, 1-0 for the reverse, or three (-1/0/1) if none is exclude."
    )


def table_ratings(table: RatingTable) -> Iterator[tuple[Rating, str, float, bool]]:
    """Each rating out of 4, with what the table itself says: the rater, the number, and whether the time."""
    path, scale = table.path, table.scale
    assert scale is not None
    rater_column = first_column(table.cells, RATER_COLUMNS) if table.numbers.shape[1] == 1 else None
    raters = table.cells[rater_column].dropna().to_dict() if rater_column else {}
    dates = read_dates(table.cells, "rated_at", path) if "rated_at" in table.cells else {}
    details, names = table.cells.filter(DETAIL_COLUMNS).to_dict("index"), table.names.to_dict()
    modified = datetime.fromtimestamp(int(path.stat().st_mtime), UTC)
    for (line, column), value in table.values.items():
        if not scale.knots[0] <= scale.signed(value) <= scale.knots[-1]:
            raise DataError(
                f"{path}, line {line}, column {column}: {value:g} is not on the scale {scale.name}. "
                "Write n/a for a missing rating, or give --scale."
            )
        named = raters.get(line) or ("" if column == "rating" else column)
        fields = {
            "bids_name": names[line],
            "rater": named or table.rater or path.stem,
            "rating": float(scale.out_of_four(scale.signed(value))),
            "rated_at": dates.get(line, modified),
            "source": "table",
        }
        try:
            yield Rating.model_validate(fields | _details(details.get(line, {}))), named, value, line in dates
        except ValidationError as error:
            raise DataError(
                f"{path}, line {line}, is not a usable rating: {invalid_fields(error)}."
            ) from error


def _details(row: dict[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {column: cell for column, cell in row.items() if isinstance(cell, str)}
    for column in {"artifacts", "bad_slices"} & given.keys():
        items = (item.strip(" []'\"") for item in re.split(r"[,;|]", given[column].casefold()))
        given[column] = [re.sub(r"[\s_]+", "-", item) for item in items if item]
    for column in {"orientation", "queue", "voxel_sha256"} & given.keys():
        given[column] = given[column].casefold()
    if given.get("orientation") not in get_args(Orientation):
        given.pop("orientation", None)
    return given
