"""Reading the tables that users make: as BIDS asks, or as a spreadsheet or a person saves them."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from bidsqc.core.errors import DataError, InputError
from bidsqc.dataset.tsv import FORMULA_START

MAX_MEGABYTES = 256
SEPARATORS = "\t;,"
ROWS_ABOVE_HEADER = 30
SUMMARY_ROWS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})

Row = tuple[int, list[str]]  # the line on which it ends, and its cells


def read_table(path: Path, keys: Collection[str] = ()) -> pd.DataFrame:
    """Every cell as text, so that labels keep their leading zeros; `dataset.numbers` makes numbers of them.

    Column names are in lower case, with underscores for spaces. Empty and n/a cells are missing. The index is
    the line in the file. The header is the widest of the first rows that holds one of the names in `keys`.
    """
    text = _read_text(path)
    separator, header_line, header = _find_header(path, text, keys)
    names = [column_name(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"{path}, line {header_line}: more than one column is named {', '.join(repeated)}.")
    try:
        rows = {
            line: _fit(path, line, cells, len(header))
            for line, cells in _rows(text, separator, strict=True)
            if line > header_line and cells != header
        }
    except csv.Error as error:
        raise DataError(f"{path} cannot be split into cells ({error}). Check its quotes.") from error
    if rows and _is_summary(rows[max(rows)]):
        del rows[max(rows)]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype="str")
    return table.loc[:, [bool(name) for name in names]]


def column_name(text: str) -> str:
    return re.sub(r"\s+", "_", text.strip().casefold())


def first_column(table: pd.DataFrame, names: Collection[str]) -> str | None:
    """The first of these names that the table has."""
    return next((name for name in names if name in table.columns), None)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_MEGABYTES * 2**20:
            raise DataError(f"{path} is larger than {MAX_MEGABYTES} MB, the limit for a table.")
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DataError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as UTF-8 TSV.') from error


def _rows(text: str, separator: str, strict: bool) -> Iterator[Row]:
    """The rows that hold something. Code fences come along when a table is copied from a chat."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    for raw in reader:
        cells = [cell.strip(" \t\n\0\xa0\ufeff") for cell in raw]
        if any(cells) and not cells[0].startswith("```"):
            yield reader.line_num, cells


def _find_header(path: Path, text: str, keys: Collection[str]) -> tuple[str, int, list[str]]:
    if not text.strip():
        raise DataError(f"{path} is empty.")
    best, width = None, 0
    for separator in SEPARATORS:
        try:
            top = list(itertools.islice(_rows(text, separator, strict=False), ROWS_ABOVE_HEADER))
        except csv.Error:  # a cell of absurd length: this is not the separator
            continue
        for line, cells in top:
            names = [column_name(cell) for cell in cells if cell]
            if len(names) > width and (not keys or any(name in keys for name in names)):
                best, width = (separator, line, cells), len(names)
    if best is None:
        wanted = f" with a column named {' or '.join(keys)}" if keys else ""
        raise DataError(f"{path} has no header{wanted}. Columns are separated by tabs, commas or semicolons.")
    return best


def _fit(path: Path, line: int, cells: list[str], width: int) -> list[str | None]:
    """A row of the header's width. Nobody can tell which cell is lacking, unless there is only a name."""
    if any(cells[width:]) or 1 < len(cells) < width:
        raise DataError(
            f"{path}, line {line}: {len(cells)} cells under a header of {width}. "
            "Write n/a for a missing value, and put quotes around a value that holds the separator."
        )
    return [_value(cell) for cell in cells[:width]] + [None] * (width - len(cells))


def _value(cell: str) -> str | None:
    if cell.startswith("'") and FORMULA_START.match(cell, 1):  # the guard that `dataset.tsv` writes
        return cell[1:]
    return None if cell in ("", "n/a", "N/A") else cell


def _is_summary(cells: list[str | None]) -> bool:
    return next((cell for cell in cells if cell), "").casefold().rstrip(":") in SUMMARY_ROWS
