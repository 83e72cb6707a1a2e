"""The scans that a dataset's keepers know to be bad, and let through the gate."""

from dataclasses import dataclass
from pathlib import Path, PurePath

from bidsqc.core.record import Record
from bidsqc.dataset.names import stem_of
from bidsqc.dataset.tables import read_table

DEFAULT_FILE = Path("code", "bidsqc_acknowledged.tsv")


@dataclass(frozen=True)
class Acknowledgement:
    reason: str
    sha256: str  # the file's checksum or its start; empty stands for any file of this name

    def covers(self, record: Record) -> bool:
        return (record.provenance.file_sha256 or "").startswith(self.sha256)


def read_acknowledged(path: Path) -> dict[str, Acknowledgement]:
    table = read_table(path, keys=["bids_name"]).reindex(columns=["bids_name", "reason", "sha256"])
    return {
        stem_of(PurePath(name).name): Acknowledgement(reason, checksum.lower())
        for name, reason, checksum in table.astype(object).fillna("").itertuples(index=False)
        if name
    }
