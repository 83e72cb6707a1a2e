"""One input image, known by its name and sidecar."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Scan:
    """A scan's path, entities and metadata. It holds no voxels."""

    path: Path
    name: str  # the file name without extension, unique in the dataset: `bids_name` in tables
    suffix: str
    entities: Mapping[str, str] = field(default_factory=dict)  # keyed as in the name: sub, ses, run
    metadata: Mapping[str, Any] = field(default_factory=dict)  # only the listed acquisition fields
    site: str | None = None
    mask_path: Path | None = None
    skip: str | None = None  # why it is listed but not measured
