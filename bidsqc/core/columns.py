"""The metrics of many scans as columns, which is how they are judged and charted."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bidsqc.core.record import Record


class TableRow(Mapping[str, float]):
    """A record's values that stay in their table, where a dict for each row would take ten times as much."""

    __slots__ = ("columns", "matrix", "row")

    def __init__(self, matrix: np.ndarray, columns: Mapping[str, int], row: int) -> None:
        self.matrix, self.columns, self.row = matrix, columns, row

    def __getitem__(self, name: str) -> float:
        value: float = self.matrix.item(self.row, self.columns[name])
        if math.isnan(value):
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.columns if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def table_rows(table: pd.DataFrame) -> list[TableRow]:
    """Each row's values by column, without those that are NaN."""
    matrix, columns = table.to_numpy(dtype=float), {name: index for index, name in enumerate(table.columns)}
    return [TableRow(matrix, columns, row) for row in range(len(table))]


def metric_columns(records: Sequence[Record], names: Sequence[str]) -> pd.DataFrame:
    """A row for each record and a column for each name, with NaN where a record has no such value."""
    rows = [record.values for record in records if type(record.values) is TableRow]
    if rows and len(rows) == len(records) and all(each.matrix is rows[0].matrix for each in rows):
        matrix, columns = rows[0].matrix, rows[0].columns
        known = [name for name in names if name in columns]
        taken = matrix[np.ix_([each.row for each in rows], [columns[name] for name in known])]
        return pd.DataFrame(taken, columns=known, copy=False).reindex(columns=names)
    values = np.array([list(map(record.values.get, names)) for record in records], dtype=float)
    return pd.DataFrame(values.reshape(len(records), len(names)), columns=names)
