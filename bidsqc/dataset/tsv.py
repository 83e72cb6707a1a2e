"""Writing tables as BIDS asks, and safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from bidsqc.dataset.files import write_text

# A cell that already has apostrophes there gets one more, so that a reader can always strip one.
FORMULA_START = re.compile(r"'*\s*[=+\-@]")


def tsv_text(table: pd.DataFrame) -> str:
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_as_text) for name in text_columns})
    return safe.rename(columns=_as_text).to_csv(sep="\t", index=False, na_rep="n/a", lineterminator="\n")


def write_tsv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, tsv_text(table))


def _as_text(cell: object) -> object:
    """One line, with an apostrophe before what a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    line = re.sub(r"[\x00-\x1f\x85\u2028\u2029]+", " ", cell)
    return f"'{line}" if FORMULA_START.match(line) else line or None
