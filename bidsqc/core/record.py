"""One scan's result, and its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "partial", "failed", "skipped"]
Decision = Literal["accept", "review", "exclude"]


@dataclass(frozen=True)
class Provenance:
    """What a record was computed from, and by what."""

    profile: str
    version: str = ""
    metrics_version: int = 0
    source: str = ""  # the scan's path, relative to the dataset
    file_sha256: str | None = None
    file_stamp: str | None = None  # while this holds, the file need not be hashed again
    voxel_sha256: str | None = None  # the same however the voxels are stored
    settings: Mapping[str, Any] = field(default_factory=dict)
    fingerprint: str | None = None  # of input, settings and version; None makes a rerun try again


@dataclass(frozen=True)
class Record:
    """One scan's values, the reasons for the missing ones, and where they came from."""

    name: str
    suffix: str
    status: Status
    provenance: Provenance
    message: str | None = None
    values: Mapping[str, float] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    entities: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    site: str | None = None
    brain_mask: str | None = None  # relative to the output folder
    tissues: str | None = None

    @property
    def measured(self) -> bool:
        return self.status in ("ok", "partial")


@dataclass(frozen=True)
class Verdict:
    """What to do with a scan, and why. A scan that was not measured has no decision."""

    decision: Decision | None
    reasons: tuple[str, ...] = ()  # plain words, the weightiest first
    p_exclude: float | None = None
    quality: float | None = None  # 0 to 4, higher is better
    decided_by: str | None = None  # "model", "flags and outliers", or "rater NAME, NAME"
    machine_decision: Decision | None = None  # what it was before a person's rating outranked it
    caveat: str | None = None  # shown wherever the model's output is, such as "trained on simulation"
