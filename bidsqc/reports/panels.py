"""What a pipeline hands to a scan's page, and its stored form: pictures, and what raters are asked."""

import dataclasses
import io
import itertools
import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from bidsqc.bids.records import DAMAGE
from bidsqc.core.record import Record
from bidsqc.io.files import write_bytes
from bidsqc.reports.slices import Series

FORMAT_VERSION = 1
CONTENTS = "panels.json"


@dataclass(frozen=True)
class Outline:
    label: str
    colour: str
    shown: bool = False  # when the page opens


BRAIN_OUTLINE = Outline("Brain mask", "#ffc53d", shown=True)


@dataclass(frozen=True)
class Mosaic:
    title: str
    text: str
    rows: Sequence[tuple[Series, Sequence[int]]]  # each series with the positions in it to show


@dataclass(frozen=True)
class BadSlices:
    """The slices of the first view that a model finds bad. Raters may mark their own."""

    indices: Sequence[int]
    caveat: str


@dataclass(frozen=True)
class Trace:
    label: str
    unit: str
    values: Sequence[float]  # one for each volume; NaN where it has none
    limit: float | None = None

    @property
    def span(self) -> tuple[float, float]:
        """The ends of its axis, which takes in the limit, and 0 unless that would flatten the trace."""
        known = [each for each in (*self.values, self.limit) if each is not None and math.isfinite(each)]
        low, high = min(known, default=0.0), max(known, default=0.0)
        low = 0.0 if 0 < low < high / 2 or 0 < low == high else low
        return low, high if high > low else low + 1

    def height_of(self, values: Any) -> np.ndarray:
        """In percent of the axis, from the top."""
        low, high = self.span
        return 100 * (high - np.asarray(values, float)) / (high - low)

    @property
    def path(self) -> str:
        """An SVG path with a step for each volume, in volumes and percent. It breaks where a value lacks."""
        heights = self.height_of(self.values).tolist()
        return "".join(
            f"V{y:.1f}h1" if volume and math.isfinite(heights[volume - 1]) else f"M{volume} {y:.1f}h1"
            for volume, y in enumerate(heights)
            if math.isfinite(y)
        )


@dataclass(frozen=True)
class Heatmap:
    label: str
    png: bytes  # one column of pixels for each volume
    low_label: str  # this and the next name the ends of the vertical axis
    high_label: str
    legend: str


@dataclass(frozen=True)
class Timeline:
    """Traces above heat maps, on one axis of volumes that are counted from 0."""

    title: str
    text: str
    traces: Sequence[Trace]
    heatmaps: Sequence[Heatmap]
    marked: Sequence[int]  # the volumes to shade

    @property
    def volumes(self) -> int:
        return len(self.traces[0].values)

    @property
    def ticks(self) -> range:
        """Round numbers of volumes, at most eight."""
        steps = (first * 10**power for power in itertools.count() for first in (1, 2, 5))
        return range(0, self.volumes, next(step for step in steps if self.volumes <= 8 * step))


@dataclass(frozen=True)
class Panels:
    views: Sequence[Series]  # side by side on the first screen, each with a scrubber
    sides_note: str  # whose left and right the letters give
    mosaics: Sequence[Mosaic]
    outlines: Sequence[Outline]  # in the order of their bits in each series' masks
    thumbnail: bytes  # JPEG
    artifact_tags: Mapping[str, str]  # the label for each stored name
    bad_slices: BadSlices | None = None  # for stacks of slices, whose raters also grade motion and bias
    timelines: Sequence[Timeline] = ()  # for runs of many volumes

    @property
    def series(self) -> list[Series]:
        """Each sheet once, those of the views first."""
        found: list[Series] = []
        for each in (*self.views, *(series for mosaic in self.mosaics for series, _ in mosaic.rows)):
            if each not in found:
                found.append(each)
        return found

    def outlines_first_in(self, mosaic: Mosaic | None) -> list[tuple[int, Outline]]:
        """The outlines, with their bits, whose switch belongs above this mosaic, or with None the views."""
        homes = [(None, each) for each in self.views]
        parts = [*homes, *((each, series) for each in self.mosaics for series, _ in each.rows)]
        return [
            (bit, outline)
            for bit, outline in enumerate(self.outlines)
            if next((home is mosaic for home, series in parts if series.outlines >> bit & 1), False)
        ]


def outline_bits(*masks: np.ndarray, first: int = 0) -> np.ndarray:
    """The masks as one uint8 array, for the outlines from number `first` on."""
    bits = np.zeros(masks[0].shape, np.uint8)
    for bit, mask in enumerate(masks, first):
        bits += mask.astype(bool, copy=False).view(np.uint8) * np.uint8(1 << bit)
    return bits


def thumbnail_path(record: Record) -> PurePosixPath:
    return PurePosixPath("figures", f"{record.name}.jpg")


def panels_path(name: str) -> PurePosixPath:
    return PurePosixPath("figures", f"{name}.zip")


def write_panels(out_dir: Path, record: Record, panels: Panels) -> None:
    """Keep the thumbnail, and a zip file of the panels as JSON with each picture beside it once."""
    members: dict[bytes, str] = {}

    def as_json(value: Any) -> Any:
        if isinstance(value, bytes):
            return {"member": members.setdefault(value, f"picture{len(members)}")}
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else list(value)

    contents = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(panels)}, default=as_json)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for content, name in {contents.encode(): CONTENTS, **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # undated, so that a rerun gives the same file
    write_bytes(out_dir / thumbnail_path(record), panels.thumbnail)
    write_bytes(out_dir / panels_path(record.name), file.getvalue())


def read_panels(out_dir: Path, record: Record) -> Panels | None:
    """What `write_panels` kept. None if there is nothing, or if it is damaged or from a newer bidsqc."""
    try:
        with zipfile.ZipFile(out_dir / panels_path(record.name)) as archive:
            contents = json.loads(
                archive.read(CONTENTS),
                object_hook=lambda each: archive.read(each["member"]) if "member" in each else each,
            )
        return _PANELS.validate_python(contents) if contents["format_version"] == FORMAT_VERSION else None
    except (*DAMAGE, zipfile.BadZipFile):
        return None


_PANELS = TypeAdapter(Panels)
