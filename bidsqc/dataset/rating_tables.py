"""Tables in a folder of ratings: ratings themselves, and FetMRQC's key to its anonymised names."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from bidsqc.core.errors import DataError
from bidsqc.dataset.numbers import read_numbers
from bidsqc.dataset.rating import Rating
from bidsqc.dataset.rating_formats import describe, scan_name
from bidsqc.dataset.tables import first_column, read_table

NAME_COLUMNS = ("bids_name", "im")  # FetMRQC's tables hold each stack's path in `im`
KEPT_COLUMNS = ["rater", "comments", "queue", "rated_at"]


def read_rating_table(path: Path, rater: str) -> tuple[list[Rating], dict[str, str]]:
    """The table's ratings, from 0 to 4, and the `bids_name` for each of its anonymised names."""
    table = read_table(path, NAME_COLUMNS)
    names = table[first_column(table, NAME_COLUMNS)].dropna().map(scan_name)
    key = table["name"].dropna().to_dict() if "im" in table and "name" in table else {}
    if "rating" not in table and not key:
        raise DataError(f"{path} has no column named rating.")
    values = read_numbers(table, ["rating"], path)["rating"].dropna() if "rating" in table else {}
    rows = table.filter(KEPT_COLUMNS).to_dict("index")
    modified = datetime.fromtimestamp(int(path.stat().st_mtime), UTC)
    unnamed = "FetMRQC" if key else path.stem  # its table repeats its files, which may lie beside it
    defaults = {"rater": rater or unnamed, "rated_at": modified, "source": "table"}
    ratings = []
    for line, value in values.items():
        given = {column: cell for column, cell in rows[line].items() if isinstance(cell, str)}
        given |= {"bids_name": names.get(line, ""), "rating": value}
        if "rated_at" in given:
            given["rated_at"] = _in_utc(given["rated_at"])
        try:
            ratings.append(Rating.model_validate(defaults | given))
        except ValidationError as error:
            raise DataError(f"{path}, line {line}, is not a usable rating: {describe(error)}.") from error
    return ratings, {alias: names[line] for line, alias in key.items() if line in names}


def _in_utc(text: str) -> str:
    """An ISO date or time that names no zone is taken as UTC."""
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
    return text
