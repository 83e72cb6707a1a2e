"""Numbers from a table's text, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsqc.core.errors import DataError

NO_VALUE = re.compile(r"n/?a|none|null|[-.]|#(n/a|div/0!|value!|num!|ref!)", re.IGNORECASE)
PLAIN = str.maketrans({"\u2212": "-", "\xa0": "", "\u202f": ""})
# A number whose whole part is grouped in thousands, by its decimal mark.
GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


def read_numbers(table: pd.DataFrame, columns: Sequence[str], path: Path) -> pd.DataFrame:
    """These columns of a table from `read_table`, as floats. What is missing or infinite is NaN.

    1,234 can be read in two ways. The other cells of its column decide, or else those of the table.
    """
    cells = {name: table[name].dropna().to_dict() for name in columns}
    if any("," in cell for column in cells.values() for cell in column.values()):
        marks = {name: _decimal_marks(column.values()) for name, column in cells.items()}
    else:
        marks = {name: {"."} for name in columns}
    everywhere: set[str] = set().union(*marks.values())
    result = {}
    for name, column in cells.items():
        values = {}
        for line, cell in column.items():
            try:
                values[line] = _number(cell, marks[name] or everywhere)
            except ValueError as error:
                raise DataError(f'{path}, line {line}, column {name}: "{cell[:40]}" {error}.') from error
        result[name] = pd.Series(values, dtype=float)
    numbers = pd.DataFrame(result, index=table.index, columns=list(columns), dtype=float)
    return numbers.where(np.isfinite(numbers))


def mostly_numbers(column: pd.Series) -> bool:
    """Whether a column of unknown meaning holds measurements. A stray word in it is then an error."""
    cells = column.dropna()
    return sum(bool(_readings(cell)) for cell in cells) > len(cells) / 2


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    text, readings = cell.translate(PLAIN), {}
    for mark, other in (".,", ",."):
        if other in text and not GROUPED[mark].fullmatch(text):
            continue
        try:
            readings[mark] = float(text.replace(other, "").replace(mark, "."))
        except ValueError:
            continue
    return readings


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    return {mark for readings in map(_readings, cells) if len(readings) == 1 for mark in readings}


def _number(cell: str, marks: set[str]) -> float:
    if marks == {"."}:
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
