"""What the dataset's tables say of the people and their visits: the columns to compare by, and the dates."""

import contextlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from bidsqc.bids.names import scan_name
from bidsqc.bids.sites import SUBJECT_COLUMNS, Cell, LabelMatcher, scan_cells, some_of, spell_alike, tables_in
from bidsqc.core.errors import BidsqcError, InputError, UsageError
from bidsqc.core.scan import Scan
from bidsqc.io.tables import column_name, mostly_numbers, read_cells, read_dates, read_numbers, read_table

logger = logging.getLogger(__name__)

SITE = "site"
MOST_GROUPS = 12  # more are names or notes; sites have no such limit
MOST_CODES = 5  # this few whole numbers, each shared by several people, stand for groups
CAPPED_AGE = re.compile(r"(?<=^\d\d)\+$")  # BIDS writes the oldest as 89+
MISSING_CODES = (-999, -9999)  # as statistics packages and ABIDE write a missing number
TIME_COLUMNS = ("acq_time", "acq_date", "scan_date", "session_date")
FILE_COLUMNS = ("filename", "file")


@dataclass(frozen=True)
class Trait:
    """A column that the user named, such as group or age."""

    name: str
    numeric: bool
    by_scan: Mapping[str, str | float]  # lacks the scans of which it is not known


def read_traits(
    bids_dir: Path, scans: Sequence[Scan], columns: Iterable[str], sites: Mapping[str, str | None]
) -> list[Trait]:
    """These columns of participants.tsv or sessions.tsv. "site" stands for `sites`, which is by scan name."""
    traits = []
    for name in dict.fromkeys(
        column_name(part) for each in columns for part in each.split(",") if part.strip()
    ):
        if name == SITE:
            traits.append(Trait(name, False, {scan: site for scan, site in sites.items() if site}))
        elif name in (*SUBJECT_COLUMNS, *TIME_COLUMNS):
            raise UsageError(f"--compare-by {name}: name a group or a number, not a label or a date.")
        elif not scans:
            raise InputError(f"--compare-by {name} needs the dataset, and {bids_dir} holds no scans.")
        else:
            traits.append(trait := _read_trait(bids_dir, scans, name))
            unknown = {
                each.entities["sub"] for each in scans if not (each.name in trait.by_scan or each.skip)
            }
            if unknown:
                logger.warning(
                    "The dataset's tables give no %s for sub-%s.", name, some_of(sorted(unknown), ", sub-")
                )
    return traits


def _read_trait(bids_dir: Path, scans: Sequence[Scan], name: str) -> Trait:
    if not (cells := scan_cells(bids_dir, scans, [name])):
        raise UsageError(f"--compare-by {name}: {_why_no_values(bids_dir, name)}.")
    texts = dict(zip(cells, spell_alike(cell.text for cell in cells.values()), strict=True))
    if mostly_numbers(pd.Series([CAPPED_AGE.sub("", cell.text) for cell in set(cells.values())])):
        numbers = _numbers(cells, name)
        people = len({scan.entities["sub"] for scan in scans if scan.name in numbers})
        if not _are_codes(set(numbers.values()), people, name, _described_levels(bids_dir, name)):
            return Trait(name, True, numbers)
        texts = {scan: f"{number:g}" for scan, number in numbers.items()}
    if (count := len(set(texts.values()))) > MOST_GROUPS:
        raise UsageError(
            f"--compare-by {name}: it holds {count} different words. A comparison takes numbers without "
            f"units, or up to {MOST_GROUPS} groups."
        )
    return Trait(name, False, texts)


def _why_no_values(bids_dir: Path, name: str) -> str:
    if not (path := bids_dir / "participants.tsv").is_file():
        return f"{bids_dir} has no participants.tsv, and no sessions.tsv with this column"
    columns = list(read_table(path, SUBJECT_COLUMNS).columns)
    if name in columns:
        return f"{path} has no value in this column for anyone who was scanned"
    return f"{path} has no such column. It has {some_of(columns, most=30)}"


def _numbers(cells: Mapping[str, Cell], name: str) -> dict[str, float]:
    numbers = {}
    for path, table in _as_tables(cells.values(), name):
        table[name] = table[name].str.replace(CAPPED_AGE, "", regex=True)
        column = read_numbers(table, [name], path)[name].dropna()
        numbers[path] = column[~column.isin(MISSING_CODES)].to_dict()
    return {scan: numbers[path][line] for scan, (_, path, line) in cells.items() if line in numbers[path]}


def _as_tables(cells: Iterable[Cell], name: str) -> Iterator[tuple[Path, pd.DataFrame]]:
    """The cells of each file, as the one column of a table from `read_table`."""
    lines: dict[Path, dict[int, str]] = defaultdict(dict)
    for cell in cells:
        lines[cell.path][cell.line] = cell.text
    for path, texts in lines.items():
        yield path, pd.DataFrame({name: texts}, dtype=object)


def _are_codes(values: set[float], people: int, name: str, described: bool) -> bool:
    if described:
        return True
    few = len(values) <= MOST_CODES and people >= 2 * len(values)
    return few and all(value.is_integer() for value in values) and "age" not in name.split("_")


def _described_levels(bids_dir: Path, name: str) -> bool:
    """Whether participants.json calls the column's values levels."""
    with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
        entries = json.loads((bids_dir / "participants.json").read_bytes())
        return any(column_name(key) == name and "Levels" in entry for key, entry in entries.items())
    return False


def scan_times(bids_dir: Path, scans: Sequence[Scan]) -> dict[str, datetime]:
    """When each scan was made, by its name: from scans.tsv, or else from sessions.tsv.

    Nobody asked for the dates, so a table that cannot be read is named in the log and passed over.
    """
    cells: dict[str, Cell] = {}
    with _only_warning():
        cells |= scan_cells(bids_dir, scans, TIME_COLUMNS)
    sessions = defaultdict(list)
    for scan in scans:
        sessions[
            tuple(f"{key}-{scan.entities[key]}" for key in ("sub", "ses") if key in scan.entities)
        ].append(scan.name)
    for parts, names in sessions.items():
        with _only_warning():
            for path in tables_in(bids_dir.joinpath(*parts), [f"{'_'.join(parts)}_scans.tsv"], TIME_COLUMNS):
                cells |= _listed_times(path, names)

    times = {cell: time for cell in set(cells.values()) if (time := _iso_time(cell.text))}
    for path, table in _as_tables(set(cells.values()) - times.keys(), TIME_COLUMNS[0]):
        with _only_warning():
            dates = read_dates(table, TIME_COLUMNS[0], path)
            times |= {Cell(table.iloc[:, 0][line], path, line): time for line, time in dates.items()}
    return {name: times[cell] for name, cell in cells.items() if cell in times}


def _listed_times(path: Path, names: Sequence[str]) -> dict[str, Cell]:
    matcher = LabelMatcher(names)
    return {
        name: Cell(time, path, line)
        for line, (file, time) in read_cells(path, FILE_COLUMNS, FILE_COLUMNS, TIME_COLUMNS)
        if file and time
        for name in matcher.find(scan_name(file))
    }


def _iso_time(text: str) -> datetime | None:
    """BIDS's own form. It is quick to read, and allows the years before 1900 to which dates are shifted."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@contextlib.contextmanager
def _only_warning() -> Iterator[None]:
    try:
        yield
    except BidsqcError as error:
        logger.warning("%s These dates are left out of the charts over time.", error)
