"""The documented Python calls."""

import contextlib
import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from nibabel.spatialimages import SpatialImage

from bidsqc.bids.derivatives import check_output_folder
from bidsqc.bids.layout import dataset_of
from bidsqc.bids.scans import loose_scan, with_suffix
from bidsqc.check.contrast import kind_of_image, stored_shape, why_not_measured
from bidsqc.core.errors import BidsqcError, InputError, NothingToMeasure
from bidsqc.core.record import Record, Verdict
from bidsqc.core.settings import Device, MeasurementSettings
from bidsqc.io.copies import as_nifti
from bidsqc.io.tables import FORMULA_START
from bidsqc.pipelines import DEFAULT_PROFILE, all_suffixes, load_pipeline, suffixes_of
from bidsqc.reports.rendering import render
from bidsqc.results.measuring import OpenScan
from bidsqc.results.provenance import scan_provenance, settings_provenance
from bidsqc.results.publishing import Job
from bidsqc.verdicts import policy

if TYPE_CHECKING:
    from nipype import Workflow

__all__ = ["BidsqcError", "ScanRecord", "ScanVerdict", "init_scan_wf", "judge", "load_results", "measure"]

PathLike = str | os.PathLike[str]

# Labels stay text, although some look like numbers and some columns are empty.
TEXT_COLUMNS = (
    "bids_name",
    "verdict",
    "site",
    "flags",
    "reasons",
    "decided_by",
    "participant_id",
    "session_id",
)


@dataclass(frozen=True)
class ScanRecord(Record):
    """A Record that draws itself in a notebook, with the verdict of the shipped model."""

    picture: bytes | None = field(default=None, repr=False, compare=False)  # a JPEG without the face

    def _repr_html_(self) -> str:
        return _card(self, judge(self))


@dataclass(frozen=True)
class ScanVerdict(Verdict):
    """A Verdict that draws itself in a notebook."""

    record: Record = field(kw_only=True, repr=False, compare=False)

    def _repr_html_(self) -> str:
        return _card(self.record, self)


def measure(
    image: PathLike | SpatialImage,
    *,
    suffix: str | None = None,
    profile: str = DEFAULT_PROFILE,
    mask: PathLike | SpatialImage | None = None,
    motion_model: PathLike | None = None,
    device: Device = "auto",
) -> ScanRecord:
    """Measure a NIfTI or MGH file, or a nibabel image, and leave nothing on disk.

    `suffix` is the contrast. By default it is told from the file's name, its sidecar or the image, as
    `bidsqc check` does. An image that cannot be measured raises a BidsqcError.
    """
    file = image.get_filename() if isinstance(image, SpatialImage) else image
    settings = MeasurementSettings(motion_model=_path(motion_model), device=device)
    with contextlib.ExitStack() as copies:
        path = copies.enter_context(as_nifti(image))
        mask_path = None if mask is None else copies.enter_context(as_nifti(mask))
        scan = loose_scan(Path(file or path), suffixes_of(profile), suffix)
        if suffix is None:
            suffix, told_by = kind_of_image(scan, scan.name, stored_shape(path), all_suffixes(profile))
            if why := why_not_measured(suffix, told_by, all_suffixes(profile)):
                raise NothingToMeasure(f"{why} If that is wrong, give `suffix`.")
            scan = with_suffix(scan, suffix or scan.suffix, suffixes_of(profile))
        pipeline = load_pipeline(profile, scan.datatype)
        provenance = settings_provenance(pipeline, settings)
        opened = OpenScan(dataclasses.replace(scan, path=path, mask_path=mask_path), pipeline, settings)
        if suffix is None:
            opened.take_suffix_from_image()
        record = opened.record(provenance)
        panels = pipeline.panels(opened.prepared, record)
    return ScanRecord(**_fields(record), picture=panels and panels.thumbnail)


def judge(record: Record, *, model: PathLike | None = None) -> ScanVerdict:
    """The verdict on one scan alone, by the shipped model or by one from `bidsqc train`."""
    pipeline, model_dir = load_pipeline(record.provenance.profile, record.datatype), _path(model)
    if model_dir:
        policy.check_model(model_dir, [pipeline])
    return ScanVerdict(
        **_fields(policy.judge_scans([record], pipeline, model_dir)[record.name]), record=record
    )


def load_results(out_dir: PathLike) -> pd.DataFrame:
    """A study's results, one row a scan: the columns of qc.tsv, then the metrics of every contrast.

    A value that is n/a in the tables, or a metric that a scan's contrast does not have, is NaN.
    """
    out_dir = Path(out_dir)
    if not (out_dir / "qc.tsv").exists():
        raise InputError(f"{out_dir} holds no qc.tsv. Run the group level first.")
    qc = _read_output(out_dir / "qc.tsv")
    paths = (out_dir / f"group_{suffix}.tsv" for suffix in all_suffixes())
    tables = [_read_output(path).set_index("bids_name").astype(float) for path in paths if path.exists()]
    metrics = pd.concat(tables) if tables else pd.DataFrame()
    return qc.join(metrics.drop(columns=qc.columns, errors="ignore"), on="bids_name")


def init_scan_wf(
    in_file: PathLike,
    out_dir: PathLike,
    *,
    name: str | None = None,
    suffix: str | None = None,
    profile: str = DEFAULT_PROFILE,
    mask: PathLike | None = None,
    motion_model: PathLike | None = None,
    model: PathLike | None = None,
    device: Device = "auto",
) -> "Workflow":
    """A Nipype workflow that writes the scan's record, masks and page into `out_dir`.

    It runs under any plugin, and can be nested. Its `outputnode` has `record_file`, `page_file`,
    `mask_file` and `tissues_file`. By default it is named after the scan.
    """
    from bidsqc.workflows.scan import scan_workflow

    path, out_dir = Path(in_file).absolute(), Path(out_dir).resolve()
    scan = dataclasses.replace(loose_scan(path, suffixes_of(profile), suffix), mask_path=_path(mask))
    dataset = dataset_of(scan.path)
    check_output_folder(out_dir, root := dataset or scan.path.parent)
    settings = MeasurementSettings(motion_model=_path(motion_model), device=device)
    shared = settings_provenance(load_pipeline(profile, scan.datatype), settings)
    return scan_workflow(
        Job(scan, scan_provenance(shared, scan, root, None), settings, out_dir, _path(model)), name
    )


def _path(given: PathLike | None) -> Path | None:
    return Path(given).absolute() if given else None  # a node runs in a folder of its own


def _fields(instance: Record | Verdict) -> dict[str, Any]:
    return {each.name: getattr(instance, each.name) for each in dataclasses.fields(instance)}


def _card(record: Record, verdict: Verdict) -> str:
    metrics = load_pipeline(record.provenance.profile, record.datatype).metrics_of(record.suffix)
    picture = record.picture if isinstance(record, ScanRecord) else None
    return render("notebook.html", record=record, verdict=verdict, metrics=metrics, picture=picture)


def _read_output(path: Path) -> pd.DataFrame:
    """One of bidsqc's own tables, without the apostrophes that keep spreadsheets from running a cell."""
    try:
        table = pd.read_csv(
            path,
            sep="\t",
            dtype=dict.fromkeys(TEXT_COLUMNS, "str"),
            na_values=["n/a"],
            keep_default_na=False,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}. Run the group level again.") from error
    if "bids_name" not in table:
        raise InputError(f"{path} is not a table that bidsqc wrote. Run the group level again.")
    return table.replace(f"^'(?={FORMULA_START.pattern})", "", regex=True)
