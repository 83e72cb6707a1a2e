"""The stored forms of a Record, which is a scan's JSON, and of its Verdict."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import TypeAdapter

from bidsqc.bids.derivatives import record_path
from bidsqc.bids.names import datatypes, folder_entities, scan_name, split_name
from bidsqc.core.errors import DataError
from bidsqc.core.findings import FLAGS, Finding, flagged
from bidsqc.core.record import Provenance, Record, Staleness, Verdict
from bidsqc.io.files import write_json

FORMAT_VERSION = 2
VERDICT_FORMAT_VERSION = 1
VERDICTS = "verdicts"
LEVELS = ("sub-", "ses-")  # how the folders above a datatype's start
SECTIONS = ("bids_meta", "provenance", "qc")
MRIQC_ENTITY_NAMES = {"sub": "subject", "ses": "session", "acq": "acquisition"}
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclasses.dataclass(frozen=True)
class StoredVerdict:
    """A scan's verdict, with what the group level added to its record. Its page shows exactly this."""

    record: str  # its path in the output folder
    verdict: Verdict
    voxel_sha256: str | None
    fingerprint: str | None
    site: str | None
    findings: dict[str, Finding]
    stale: Staleness | None
    format_version: int = VERDICT_FORMAT_VERSION

    def read_record(self, out_dir: Path) -> Record | None:
        record = read_record(out_dir, PurePosixPath(self.record))
        return record and dataclasses.replace(
            record, site=self.site, findings=self.findings, stale=self.stale
        )


_RECORD, _VERDICT = TypeAdapter(Record), TypeAdapter(StoredVerdict)
_CONTENT = TypeAdapter(dict[str, Any])  # quicker than `json`, and all records share their keys


def write_record(out_dir: Path, record: Record) -> None:
    metrics = {**dict.fromkeys(record.missing), **record.values}
    entities = {MRIQC_ENTITY_NAMES.get(key, key): label for key, label in record.entities.items()}
    findings = {
        flag: {"grade": each.grade, **dataclasses.asdict(each)} for flag, each in record.findings.items()
    }
    content = {
        **dict(sorted(metrics.items())),
        "bids_meta": {**entities, "suffix": record.suffix, **record.metadata},
        "provenance": {
            "software": "bidsqc",
            "format_version": FORMAT_VERSION,
            **dataclasses.asdict(record.provenance),
        },
        "qc": {
            "status": record.status,
            "message": record.message,
            "flags": record.flags,
            "findings": findings,
            "missing": dict(sorted(record.missing.items())),
            "brain_mask": record.brain_mask,
            "tissues": record.tissues,
            "timeseries": record.timeseries,
            "site": record.site,
            "details": record.details,
        },
    }
    write_json(out_dir / record_path(record), content)


def read_record(out_dir: Path, relative: PurePosixPath) -> Record | None:
    """The record at this path, or None if there is none. A damaged one is failed, with the cause."""
    try:
        content = (out_dir / relative).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        content = b""
    name, folder = relative.stem, relative.parent
    entities, suffix = split_name(scan_name(name))
    entities = {key: label for key, label in entities.items() if key != "ses"} | folder_entities(folder)
    blank = Record(name, suffix, "failed", Provenance(""), entities=entities, datatype=folder.name)
    try:
        return _filled(blank, _CONTENT.validate_json(content))
    except DataError as error:
        return dataclasses.replace(blank, message=str(error))
    except DAMAGE:
        return dataclasses.replace(blank, message="Its record is damaged. Run the participant level again.")


def read_records(out_dir: Path) -> list[Record]:
    """Every record, sorted by name."""
    records = (read_record(out_dir, path) for path in _record_paths(out_dir))
    return sorted(filter(None, records), key=lambda record: record.name)


def _record_paths(out_dir: Path, *above: str) -> Iterator[PurePosixPath]:
    """The JSON files in sub-X[/ses-Y]/DATATYPE. Unlike glob, it does not pass over a closed folder."""
    with os.scandir("/".join([str(out_dir), *above])) as entries:
        for entry in entries:
            name = entry.name
            if above and above[-1] in datatypes():
                # A folder that was copied under another name, as a backup, holds no scans of its own.
                if (
                    name.endswith(".json")
                    and name[0] != "."
                    and all(f"{part}_" in name for part in above[:-1])
                ):
                    yield PurePosixPath(*above, name)
            elif name[:4] in LEVELS[len(above) : len(above) + 1] or (above and name in datatypes()):
                yield from _record_paths(out_dir, *above, name) if entry.is_dir() else ()


def verdict_path(record: Record) -> PurePosixPath:
    return PurePosixPath(VERDICTS, f"{record.name}.json")


def write_verdict(out_dir: Path, record: Record, verdict: Verdict) -> None:
    write_json(out_dir / verdict_path(record), dataclasses.asdict(_to_store(record, verdict)))


def is_stored(out_dir: Path, record: Record, verdict: Verdict) -> bool:
    return _read_verdict(out_dir / verdict_path(record)) == _to_store(record, verdict)


def read_verdicts(out_dir: Path) -> dict[str, StoredVerdict]:
    """Each scan's latest verdict, by its name. The group level writes a damaged one again."""
    found = {path.stem: _read_verdict(path) for path in (out_dir / VERDICTS).glob("[!.]*.json")}
    return {name: stored for name, stored in found.items() if stored}


def _to_store(record: Record, verdict: Verdict) -> StoredVerdict:
    path, voxels = str(record_path(record)), record.provenance.voxel_sha256
    return StoredVerdict(
        path, verdict, voxels, record.provenance.fingerprint, record.site, dict(record.findings), record.stale
    )


def _read_verdict(path: Path) -> StoredVerdict | None:
    with contextlib.suppress(*DAMAGE):
        stored = _VERDICT.validate_json(path.read_bytes())
        if stored.format_version == VERDICT_FORMAT_VERSION:
            return stored
    return None


def _filled(blank: Record, content: dict[str, Any]) -> Record:
    version, qc = content["provenance"]["format_version"], content["qc"]
    if version > FORMAT_VERSION:
        raise DataError("Its record was written by a newer bidsqc. Upgrade to read it.")
    if version == 1:  # it has flags without a grade or a place
        qc = qc | {"findings": flagged(*qc["flags"])}
    values = {name: value for name, value in content.items() if name not in SECTIONS and value is not None}
    # Sidecar fields are capitalised, and entities are not.
    metadata = {name: value for name, value in content["bids_meta"].items() if name[:1].isupper()}
    stored = {**qc, "provenance": content["provenance"], "values": values, "metadata": metadata}
    named = {
        "name": blank.name,
        "suffix": blank.suffix,
        "entities": blank.entities,
        "datatype": blank.datatype,
    }
    record = _RECORD.validate_python(stored | named)
    if not all(map(math.isfinite, record.values.values())) or not FLAGS.keys() >= set(record.flags):
        raise ValueError("not a record")
    return record
