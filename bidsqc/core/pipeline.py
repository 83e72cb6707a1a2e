"""What one kind of scan runs. `bidsqc.pipelines` is the registry of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from bidsqc.core.findings import Finding, Mimics
from bidsqc.core.metric import Measurement, Metric
from bidsqc.core.record import Record, Verdict
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.core.volume import Volume

SHIPPED = Path(__file__).parents[1] / "data"

Image = TypeVar("Image")  # a pipeline's own form of the voxels
Prepared = TypeVar("Prepared")  # and of the voxels with all their masks
Function = TypeVar("Function")


@dataclass(frozen=True, eq=False)
class Loaded(Generic[Image]):
    """An opened scan. It shows the face, so it is never written anywhere."""

    scan: Scan  # with what the header adds to its metadata
    image: Image
    affine: np.ndarray  # of the file, whose axis order the masks are written in
    voxel_sha256: Callable[[], str]  # called last, so that a series can be hashed while it is streamed
    given_mask: Volume | None = None
    findings: Mapping[str, Finding] = field(default_factory=dict)  # in the file and its header


@dataclass(frozen=True, eq=False)
class StepResult:
    """What the mask or the segmentation hands on. `labels` and `arrays` go to the work folder.

    So they are small and show no face. The next step may run in another process, without `in_memory`.
    """

    labels: Volume | None = None  # on the input's voxels, in any axis order
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    in_memory: Any = None  # what the next step would otherwise compute again


@dataclass(frozen=True)
class Step(Generic[Function]):
    """One node of a scan's graph."""

    name: str
    run: Function
    methods: str | Callable[[Scan, MeasurementSettings], str] = ""  # its part of the methods paragraph

    def describe(self, scan: Scan, settings: MeasurementSettings) -> str:
        return self.methods if isinstance(self.methods, str) else self.methods(scan, settings)


@dataclass(frozen=True)
class Limit:
    """A metric's value above which a scan is not accepted, whatever the model says."""

    metric: str
    above: float
    reason: str


@dataclass(frozen=True)
class Shortfall:
    """A session that has too few usable scans of one kind."""

    session: str  # such as sub-01_ses-2
    kind: str  # such as T1w, or task-rest_bold
    cause: str
    scans: tuple[str, ...]  # the names of those that cannot be used
    rescan: bool = True  # False where a file failed or is wrong, and may be put right without the person


@dataclass(frozen=True)
class GroupExtras:
    """What a pipeline adds to the group level."""

    files: Mapping[str, str] = field(default_factory=dict)  # text, by path in the output folder
    notes: tuple[str, ...] = ()  # for the log and the group page
    replaces: tuple[str, ...] = ()  # patterns of all that earlier runs may have written; the rest is removed
    selected: frozenset[str] = frozenset()  # the names of the scans to go on with
    sections: Sequence[Any] = ()  # of `reports.page`, for the pipeline's group pages
    # By path in the output folder. Each is made from what that folder holds.
    masks: Mapping[str, Callable[[Path], Volume]] = field(default_factory=dict)
    shortfalls: Sequence[Shortfall] = ()


@dataclass(frozen=True, kw_only=True)
class Pipeline(Generic[Image, Prepared]):
    """The steps are in the order in which they run. All are functions of arrays, except the loader."""

    metrics: tuple[Metric, ...]
    metrics_version: int  # raised whenever a change moves the numbers

    load: Callable[[Scan], Loaded[Image]]
    find_brain: Step[Callable[[Loaded[Image], MeasurementSettings], StepResult]]
    # For a scan whose name does not tell its contrast: the suffix that the brain's voxels show, if any.
    suffix_seen: Callable[[Loaded[Image], StepResult, MeasurementSettings], str | None] = lambda *_: None
    # What is fitted within the brain: the tissues, or the motion of a series.
    segment: Step[Callable[[Loaded[Image], StepResult, MeasurementSettings], StepResult]] | None = None
    # From those two results to what all later steps share. It is called once in each process.
    prepare: Callable[[Loaded[Image], StepResult, StepResult, MeasurementSettings], Prepared]
    measure: Step[Callable[[Scan, Prepared], Measurement]]
    score: Step[Callable[[Scan, Prepared, MeasurementSettings], Measurement]] | None = None  # by a network
    # The part of the next step that needs only the brain mask, and so can run beside the steps above.
    examine: Callable[[Loaded[Image], StepResult, MeasurementSettings], Measurement] = lambda *_: (
        Measurement()
    )
    # From all that was measured so far to the scan's whole result. It may drop a finding.
    find_faults: Step[Callable[[Scan, Prepared, Measurement], Measurement]]
    mimics: Mimics = field(default_factory=dict)  # the findings that a fault accounts for
    panels: Callable[[Prepared, Record], Any]  # what `reports` draws on the scan's page
    timeseries: Callable[[Prepared], str] | None = None  # a table with one row for each volume
    # A small file without the face, for `group_findings`.
    signature: Callable[[Prepared], bytes] | None = None

    weights: Callable[[MeasurementSettings], Sequence[Path]]  # the files that the numbers depend on
    memory_gb: Callable[[Sequence[int]], float]  # a worker's peak, from the shape in the header
    default_model: Path | None = None
    outside_model: Callable[[Record], str | None] = lambda _: None  # why that model does not apply, if so
    # What only a comparison of scans can show: findings by scan name and flag. The path is the output folder.
    group_findings: Callable[[Sequence[Record], Path], Mapping[str, Mapping[str, Finding]]] | None = None
    group_extras: Callable[[Sequence[Record], Mapping[str, Verdict]], GroupExtras] | None = None

    # The registry fills these in.
    profile: str = ""
    datatype: str = ""
    suffixes: tuple[str, ...] = ()

    def metrics_of(self, suffix: str) -> list[Metric]:
        return [each for each in self.metrics if each.suffixes is None or suffix in each.suffixes]

    def own_limits(self, limits: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
        """Those of a lab's limits that are for this pipeline, by metric. `dwi:fd_mean` outranks `fd_mean`."""
        prefixes = [
            "",
            f"{self.datatype}:",
            *([f"{self.suffixes[0]}:".lower()] if len(self.suffixes) == 1 else []),
        ]
        keys = {
            each.name: [prefix + each.name for prefix in prefixes] for each in self.metrics if each.grading
        }
        return {name: list(limits[key]) for name, own in keys.items() for key in own if key in limits}
