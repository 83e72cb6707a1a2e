"""Tables: read as BIDS asks or as a spreadsheet or a person saves them, and written safe to open."""

import contextlib
import csv
import io
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from bidsqc.core.errors import DataError, InputError
from bidsqc.io.files import write_text

MAX_MEGABYTES = 256
SEPARATORS = "\t;,"
PADDING = " \t\n\0\xa0\ufeff"
ROWS_ABOVE_HEADER = 30
ROWS_AT_ONCE = 5000
EMPTY = frozenset({"", "n/a", "N/A"})
SUMMARY_ROWS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})

Row = tuple[int, list[str]]  # the line on which it ends, and its cells
# A cell that already has apostrophes there gets one more, so that a reader can always strip one.
FORMULA_START = re.compile(r"'*\s*[=+\-@]")
NO_VALUE = re.compile(r"n/?a|none|null|[-.]|#(n/a|div/0!|value!|num!|ref!)", re.IGNORECASE)
PLAIN = str.maketrans({"\u2212": "-", "\uff0d": "-", "\uff0e": ".", "\xa0": "", "\u202f": ""})
# A number whose whole part is grouped in thousands, by its decimal mark.
GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)((?:[ ,T].*)?)")
# A spreadsheet's own form of a date: the days since its day zero, here those of 1982 to 2119.
SERIAL_DATE = re.compile(r"[3-7]\d{4}([.,]\d+)?")
SERIAL_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)


def read_table(
    path: Path, keys: Collection[str] = (), numeric: Callable[[list[str]], Collection[str]] = lambda _: ()
) -> pd.DataFrame:
    """Every cell as text, so that labels keep their leading zeros; `read_numbers` makes numbers of them.

    Column names are in lower case, with underscores for spaces. Empty and n/a cells are missing. The index is
    the line in the file. The header is the widest of the first rows that holds one of the names in `keys`.

    `numeric` picks from the names those that will go to `read_numbers`. If all their cells are plain numbers,
    they come as floats at once, which in a large table saves most of the time and memory.
    """
    names, rows = _open_table(path, keys)
    wanted = numeric([name for name in names if name])
    table = _with_plain_numbers(rows(), names, wanted) if wanted else None
    table = _as_frame(rows(), names) if table is None else table
    return table.drop(columns="", errors="ignore")


def read_cells(path: Path, keys: Collection[str], *columns: Iterable[str]) -> list[Row]:
    """Each row's line, and its cells in some columns, as in `read_table` but with "" for what is missing.

    Of each column's names, the first that the table has counts. For thousands of small tables, this is far
    cheaper than a DataFrame each.
    """
    names, rows = _open_table(path, keys)
    places = [next((names.index(name) for name in each if name in names), None) for each in columns]
    return [
        (line, ["" if at is None or cells[at] in EMPTY else _unguarded(cells[at]) for at in places])
        for line, cells in rows()
    ]


def column_name(text: str) -> str:
    return re.sub(r"\s+", "_", text.strip().casefold())


def first_column(table: pd.DataFrame, names: Collection[str]) -> str | None:
    """The first of these names that the table has."""
    return next((name for name in names if name in table.columns), None)


def _open_table(path: Path, keys: Collection[str]) -> tuple[list[str], Callable[[], Iterator[Row]]]:
    """The columns' names, and a function that goes through the rows below them."""
    content = _read_content(path)
    separator, header_line, header = _find_header(path, content, keys)
    names = [column_name(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"{path}, line {header_line}: more than one column is named {', '.join(repeated)}.")

    def rows() -> Iterator[Row]:
        try:
            yield from _body(path, _rows(content, separator, strict=True), header_line, header)
        except csv.Error as error:
            raise DataError(f"{path} cannot be split into cells ({error}). Check its quotes.") from error

    return names, rows


def _read_content(path: Path) -> bytes:
    """In UTF-8, which takes a quarter of the memory that `io.StringIO` does."""
    try:
        if path.stat().st_size > MAX_MEGABYTES * 2**20:
            raise DataError(f"{path} is larger than {MAX_MEGABYTES} MB, the limit for a table.")
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig")).encode()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DataError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as UTF-8 TSV.') from error


def _rows(content: bytes, separator: str, strict: bool) -> Iterator[Row]:
    """The rows that hold something. Code fences come along when a table is copied from a chat."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for raw in reader:
        padded = any(map("".join(raw).__contains__, PADDING))
        cells = [cell.strip(PADDING) for cell in raw] if padded else raw
        if any(cells) and not cells[0].startswith("```"):
            yield reader.line_num, cells


def _find_header(path: Path, content: bytes, keys: Collection[str]) -> tuple[str, int, list[str]]:
    if not content.strip():
        raise DataError(f"{path} is empty.")
    best, width = None, 0
    for separator in SEPARATORS:
        try:
            top = list(itertools.islice(_rows(content, separator, strict=False), ROWS_ABOVE_HEADER))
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


def _body(path: Path, rows: Iterable[Row], header_line: int, header: list[str]) -> Iterator[Row]:
    """The rows below the header, at its width, without a repeat of it or a summary at the end."""
    last = None
    for line, cells in rows:
        if line > header_line and cells != header:
            if last:
                yield last
            last = line, _fit(path, line, cells, len(header))
    if last and not _is_summary(last[1]):
        yield last


def _fit(path: Path, line: int, cells: list[str], width: int) -> list[str]:
    """A row of the header's width. Nobody can tell which cell is lacking, unless there is only a name."""
    if len(cells) == width:
        return cells
    if any(cells[width:]) or 1 < len(cells) < width:
        raise DataError(
            f"{path}, line {line}: {len(cells)} cells under a header of {width}. "
            "Write n/a for a missing value, and put quotes around a value that holds the separator."
        )
    return cells[:width] + [""] * (width - len(cells))


def _is_summary(cells: list[str]) -> bool:
    return next((cell for cell in cells if cell not in EMPTY), "").casefold().rstrip(":") in SUMMARY_ROWS


def _as_frame(rows: Iterable[Row], names: Sequence[str]) -> pd.DataFrame:
    values = {
        line: [None if cell in EMPTY else _unguarded(cell) if "'" in cell else cell for cell in cells]
        for line, cells in rows
    }
    return pd.DataFrame(list(values.values()), index=list(values), columns=names, dtype="str")


def _unguarded(cell: str) -> str:
    """Without the apostrophe that `tsv_text` writes before a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell, 1) else cell


def _with_plain_numbers(
    rows: Iterator[Row], names: Sequence[str], numeric: Collection[str]
) -> pd.DataFrame | None:
    """With floats in the `numeric` columns. None if a cell there is neither a plain number nor empty."""
    is_number = [name in numeric for name in names]
    is_text = [bool(name) and name not in numeric for name in names]
    texts: list[Row] = []
    numbers = []

    def packed_rows() -> Iterator[str]:
        for line, cells in rows:
            texts.append((line, list(itertools.compress(cells, is_text))))
            yield "\t".join(itertools.compress(cells, is_number)) + "\n"

    lines, width = packed_rows(), sum(is_number)
    while some := list(itertools.islice(lines, ROWS_AT_ONCE)):
        packed = "".join(some)
        # pandas would end a cell at any of these.
        if "\0" in packed or packed.count("\n") + packed.count("\t") != len(some) * width:
            return None
        part = pd.read_csv(
            io.BytesIO(packed.encode()),
            sep="\t",
            quoting=csv.QUOTE_NONE,
            na_values=EMPTY,
            keep_default_na=False,
            names=range(width),
            skip_blank_lines=False,
            low_memory=False,
        )
        if any(dtype.kind not in "if" for dtype in part.dtypes):
            return None
        numbers.append(part.to_numpy(dtype=float))
    if not numbers:
        return None
    table = _as_frame(texts, list(itertools.compress(names, is_text)))
    floats = pd.DataFrame(
        np.concatenate(numbers), table.index, list(itertools.compress(names, is_number)), copy=False
    )
    return table.join(floats)[[name for name in names if name]]


def tsv_text(table: pd.DataFrame) -> str:
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_as_text) for name in text_columns})
    # Python writes a float as NumPy does, and sooner.
    safe = safe.astype(dict.fromkeys(table.select_dtypes("float64").columns, object))
    return safe.rename(columns=_as_text).to_csv(sep="\t", index=False, na_rep="n/a", lineterminator="\n")


def write_tsv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, tsv_text(table))


def _as_text(cell: object) -> object:
    """One line, with an apostrophe before what a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    line = cell if cell.isprintable() else re.sub(r"[\x00-\x1f\x85\u2028\u2029]+", " ", cell)
    return f"'{line}" if FORMULA_START.match(line) else line or None


def read_numbers(table: pd.DataFrame, columns: Sequence[str], path: Path) -> pd.DataFrame:
    """These columns of a table from `read_table`, as floats. What is missing or infinite is NaN.

    1,234 can be read in two ways. The other cells of its column decide, or else those of the table.
    """
    numbers = table[list(columns)]
    cells = {name: column.dropna() for name, column in numbers.items() if column.dtype != float}
    if any("," in "".join(column.tolist()) for column in cells.values()):
        marks = {name: _decimal_marks(column) for name, column in cells.items()}
    else:
        marks = {name: {"."} for name in cells}
    everywhere: set[str] = set().union(*marks.values())
    if cells:
        read = {name: _numbers(column, marks[name] or everywhere, path) for name, column in cells.items()}
        numbers = pd.DataFrame(dict(numbers.items()) | read, index=table.index, dtype=float)
    return numbers.where(np.isfinite(numbers))


def read_dates(table: pd.DataFrame, column: str, path: Path) -> dict[int, datetime]:
    """The dates and times in a column of a table from `read_table`, by line. Without a zone, they are UTC.

    01/02/2024 can be read in two ways. The other cells of its column decide.
    """
    cells = {line: cell for line, cell in table[column].dropna().items() if not NO_VALUE.fullmatch(cell)}
    readings = {cell: _date_readings(cell) for cell in set(cells.values())}
    orders = {order for each in readings.values() if len(each) == 1 for order in each} - {"any"}
    dates = {}
    for line, cell in cells.items():
        possible = readings[cell]
        if len(set(possible.values())) > 1 and len(orders) == 1:
            possible = {order: possible[order] for order in orders}
        if len(set(possible.values())) != 1:
            fault = "could have the day or the month first" if possible else "is not a date"
            raise DataError(
                f'{path}, line {line}, column {column}: "{cell[:40]}" {fault}. Write it as 2024-07-25.'
            )
        dates[line] = next(iter(possible.values()))
    return dates


def _date_readings(cell: str) -> dict[str, datetime]:
    """The cell's time under each order of day and month that gives it one."""
    if SERIAL_DATE.fullmatch(cell):
        days = float(cell.replace(",", "."))
        return {"any": SERIAL_DAY_ZERO + timedelta(seconds=round(days * 86400))}
    if numeric := DAY_AND_MONTH.fullmatch(cell):
        first, mark, second, year, time = numeric.groups()
        year = year if len(year) == 4 else f"20{year}"
        spellings = {"day first": f"{year}-{second}-{first}{time}"}
        if mark != ".":  # nobody writes the month first with dots
            spellings["month first"] = f"{year}-{first}-{second}{time}"
    else:
        whole = len(re.findall(r"\d+|[^\W\d]{3,}", cell)) >= 3 or re.fullmatch(r"\d{8}", cell)
        time_of_day = re.fullmatch(r"\d\d?:[\d:.]+( ?[ap]m)?", cell, re.IGNORECASE)  # it would be dated today
        spellings = {"any": cell} if whole and not time_of_day else {}
    found = {
        order: pd.to_datetime(text, errors="coerce", utc=True, format="mixed")
        for order, text in spellings.items()
    }
    readings = {order: time.floor("us").to_pydatetime() for order, time in found.items() if time.year > 1900}
    if numeric:  # the parser swaps an impossible month with the day
        months = {"day first": int(second), "month first": int(first)}
        return {order: time for order, time in readings.items() if months[order] <= 12}
    return readings


def mostly_numbers(column: pd.Series) -> bool:
    """Whether a column of unknown meaning holds measurements. A stray word in it is then an error."""
    cells = column.dropna().tolist()
    with contextlib.suppress(ValueError):  # all at once, where all are plain
        return bool(_plain_floats(cells).size)
    return sum(bool(_readings(cell)) for cell in cells) > len(cells) / 2


def _plain_floats(cells: Sequence[str]) -> np.ndarray:
    if "_" in "".join(cells):
        raise ValueError("Python would read 12_1 as 121")
    return np.array(cells, dtype=float)


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    text, readings = cell.translate(PLAIN), {}
    for mark, other in (".,", ",."):
        if "_" in text or (other in text and not GROUPED[mark].fullmatch(text)):
            continue
        try:
            readings[mark] = float(text.replace(other, "").replace(mark, "."))
        except ValueError:
            continue
    return readings


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    return {mark for readings in map(_readings, cells) if len(readings) == 1 for mark in readings}


def _numbers(column: pd.Series, marks: set[str], path: Path) -> pd.Series:
    if marks == {"."}:
        with contextlib.suppress(ValueError):  # all at once, where all are plain
            return pd.Series(_plain_floats(column.tolist()), column.index)
    values = {}
    for line, cell in column.items():
        try:
            values[line] = _number(cell, marks)
        except ValueError as error:
            raise DataError(f'{path}, line {line}, column {column.name}: "{cell[:40]}" {error}.') from error
    return pd.Series(values, dtype=float)


def _number(cell: str, marks: set[str]) -> float:
    if marks == {"."} and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    if NO_VALUE.fullmatch(cell):
        return math.nan
    readings = _readings(cell)
    # 3.259.968 among decimal points is what a spreadsheet makes of a fraction that it misread.
    if not readings or (cell.count(".") > 1 and "," not in marks):
        raise ValueError("is not a number. Write n/a for a missing value")
    if len(readings) == 1 or not re.search("[.,]", cell):
        return next(iter(readings.values()))
    if len(marks) != 1:
        raise ValueError("could be a fraction or a thousand times that. Save numbers with a decimal point")
    return readings[next(iter(marks))]
