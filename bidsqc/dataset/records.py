"""A scan's JSON: the stored form of a Record."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, get_args

from bidsqc.core.errors import DataError
from bidsqc.core.flags import FLAGS
from bidsqc.core.record import Provenance, Record, Status
from bidsqc.dataset.files import write_json
from bidsqc.dataset.names import folder_entities, split_name, stem_of
from bidsqc.dataset.output import record_path

FORMAT_VERSION = 1
SECTIONS = ("bids_meta", "provenance", "qc")
PROVENANCE_FIELDS = tuple(field.name for field in dataclasses.fields(Provenance))
MRIQC_ENTITY_NAMES = {"sub": "subject", "ses": "session", "acq": "acquisition"}


def write_record(out_dir: Path, record: Record) -> None:
    metrics = {**dict.fromkeys(record.missing), **record.values}
    entities = {MRIQC_ENTITY_NAMES.get(key, key): label for key, label in record.entities.items()}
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
            "missing": dict(sorted(record.missing.items())),
            "brain_mask": record.brain_mask,
            "tissues": record.tissues,
            "site": record.site,
            "details": record.details,
        },
    }
    write_json(out_dir / record_path(record), content)


def read_record(out_dir: Path, relative: PurePosixPath) -> Record:
    """The record at this path. One that cannot be read comes back as failed, with the cause."""
    entities, suffix = split_name(stem_of(relative.stem))
    entities = {key: label for key, label in entities.items() if key != "ses"}
    blank = Record(
        relative.stem, suffix, "failed", Provenance(""), entities=entities | folder_entities(relative.parent)
    )
    try:
        return _filled(blank, json.loads((out_dir / relative).read_bytes()))
    except DataError as error:
        return dataclasses.replace(blank, message=str(error))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return dataclasses.replace(blank, message="Its record is damaged. Run the participant level again.")


def read_records(out_dir: Path, subjects: Sequence[str] = ()) -> list[Record]:
    """The records of these subjects, or of all, sorted by name."""
    folders = [out_dir / f"sub-{label}" for label in set(subjects)] or out_dir.glob("sub-*/")
    paths = (
        path
        for folder in folders
        for pattern in ("anat/[!.]*.json", "ses-*/anat/[!.]*.json")
        for path in folder.glob(pattern)
    )
    records = (read_record(out_dir, PurePosixPath(path.relative_to(out_dir))) for path in paths)
    return sorted(records, key=lambda record: record.name)


def _filled(blank: Record, content: dict[str, Any]) -> Record:
    provenance, qc = content["provenance"], content["qc"]
    if provenance["format_version"] > FORMAT_VERSION:
        raise DataError("Its record was written by a newer bidsqc. Upgrade to read it.")
    values = {name: value for name, value in content.items() if name not in SECTIONS and value is not None}
    finite = all(math.isfinite(value) for value in values.values())
    if not finite or qc["status"] not in get_args(Status) or not FLAGS.keys() >= set(qc["flags"]):
        raise ValueError("not a record")
    return dataclasses.replace(
        blank,
        status=qc["status"],
        provenance=Provenance(**{name: provenance[name] for name in PROVENANCE_FIELDS}),
        message=qc["message"],
        values=values,
        missing=dict(qc["missing"]),
        flags=tuple(qc["flags"]),
        details=dict(qc["details"]),
        # Sidecar fields are capitalised, and entities are not.
        metadata={name: value for name, value in content["bids_meta"].items() if name[0].isupper()},
        site=qc["site"],
        brain_mask=qc["brain_mask"],
        tissues=qc["tissues"],
    )
