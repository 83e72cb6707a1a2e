"""One scan's graph: brain mask, segmentation, metrics, a network's score, findings and report.

The nodes exchange paths of small files that show no face. One that needs the voxels opens the input
itself, through a cache of one scan: that costs nothing in one process, and is still right in another.
"""

import dataclasses
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from nipype import IdentityInterface, Node
from nipype.interfaces.base import File, TraitedSpec, isdefined, traits
from niworkflows.engine.workflows import LiterateWorkflow
from pydantic import TypeAdapter

from bidsqc import __version__
from bidsqc.bids import derivatives
from bidsqc.core.metric import Measurement
from bidsqc.core.pipeline import Pipeline, Step, StepResult
from bidsqc.core.record import Provenance
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.io.files import write_bytes
from bidsqc.io.nifti import read_image, write_labels
from bidsqc.pipelines import load_pipeline
from bidsqc.results.measuring import OpenScan
from bidsqc.results.provenance import input_stamps
from bidsqc.results.publishing import Job, publish
from bidsqc.workflows.running import Interface, add_connected

INTRODUCTION = (
    f"Image quality was assessed with bidsqc {__version__}, which runs on Nipype (Gorgolewski et al. 2011)."
)
OUTPUTS = ("record_file", "page_file", "mask_file", "tissues_file")
_MEASUREMENT = TypeAdapter(Measurement)
_open_scans: dict[str, OpenScan] = {}  # never more than one


class _ScanInputs(TraitedSpec):
    scan = traits.Instance(Scan, mandatory=True, desc="the input's path, entities and metadata")
    profile = traits.Str(mandatory=True, desc="the population")
    settings = traits.Instance(MeasurementSettings, mandatory=True, desc="what the numbers depend on")


class _Mask(TraitedSpec):
    mask_file = File(exists=True, desc="the brain mask, on the input's grid")
    mask_estimates = File(exists=True, desc="what was estimated with the mask, such as a registration")


class _Tissues(TraitedSpec):
    tissues_file = File(exists=True, desc="the tissue labels, on the input's grid")
    tissue_estimates = File(exists=True, desc="what was fitted in the brain: a bias grid, or motion")


class _MaskedInputs(_ScanInputs, _Mask):
    pass


class _PreparedInputs(_ScanInputs, _Mask, _Tissues):
    pass


class _Metrics(TraitedSpec):
    metrics_file = File(exists=True, desc="the metrics, as JSON")


class _Score(TraitedSpec):
    score_file = File(exists=True, desc="the network's metrics, as JSON")


class _FindingsInputs(_PreparedInputs, _Metrics, _Score):
    pass


class _Findings(TraitedSpec):
    findings_file = File(exists=True, desc="all metrics and the findings, as JSON")


class _ReportInputs(_PreparedInputs, _Findings):
    provenance = traits.Instance(Provenance, mandatory=True, desc="what the record is computed from")
    out_dir = traits.Str(mandatory=True, desc="the output folder")
    model = traits.Str(desc="the folder of a model from `bidsqc train`")


class _Report(TraitedSpec):
    record_file = File(exists=True, desc="the scan's JSON")
    page_file = File(exists=True, desc="its page")
    mask_file = File(exists=True, desc="its brain mask")
    tissues_file = File(exists=True, desc="its tissue labels")


class _ScanInterface(Interface):
    input_spec: type[TraitedSpec] = _PreparedInputs

    def open_scan(self) -> OpenScan:
        """The scan, with what the nodes before this one found in it."""
        scan, profile, settings = self.inputs.scan, self.inputs.profile, self.inputs.settings
        key = repr((scan, profile, settings, input_stamps(scan)))
        if key not in _open_scans:
            close_scan()
            _open_scans[key] = OpenScan(scan, load_pipeline(profile, scan.datatype), settings)
        opened, given = _open_scans[key], self.inputs.get_traitsfree()
        for step, labels, arrays in (
            ("brain", "mask_file", "mask_estimates"),
            ("segmentation", "tissues_file", "tissue_estimates"),
        ):
            if arrays in given and step not in vars(opened):
                setattr(opened, step, _read_result(given.get(labels), given[arrays]))
        return opened


class BrainMask(_ScanInterface):
    """Finds the brain, or checks the user's mask."""

    input_spec = _ScanInputs
    output_spec = _Mask

    def compute(self, folder: Path) -> dict[str, Any]:
        close_scan()  # an earlier graph's may have had other weights
        opened = self.open_scan()
        labels, arrays = _write_result(opened, opened.brain, folder / "mask")
        return {"mask_file": labels, "mask_estimates": arrays}


class Segmentation(_ScanInterface):
    """Fits the bias field and the tissues within the brain or, in a series, the motion."""

    input_spec = _MaskedInputs
    output_spec = _Tissues

    def compute(self, folder: Path) -> dict[str, Any]:
        opened = self.open_scan()
        labels, arrays = _write_result(opened, opened.segmentation, folder / "tissues")
        return {"tissues_file": labels, "tissue_estimates": arrays}


class Metrics(_ScanInterface):
    """Computes the image quality metrics."""

    output_spec = _Metrics

    def compute(self, folder: Path) -> dict[str, Any]:
        return {"metrics_file": _write_measurement(self.open_scan().metrics(), folder)}


class NetworkScore(_ScanInterface):
    """Runs the pipeline's network: for head motion, or for the damage to a fetal stack."""

    output_spec = _Score

    def compute(self, folder: Path) -> dict[str, Any]:
        return {"score_file": _write_measurement(self.open_scan().score(), folder)}


class Findings(_ScanInterface):
    """Finds, places and grades the scan's faults."""

    input_spec = _FindingsInputs
    output_spec = _Findings

    def compute(self, folder: Path) -> dict[str, Any]:
        measured = _read_measurement(self.inputs.metrics_file)
        if isdefined(self.inputs.score_file):
            measured |= _read_measurement(self.inputs.score_file)
        return {"findings_file": _write_measurement(self.open_scan().with_findings(measured), folder)}


class Report(_ScanInterface):
    """Judges the scan alone, and writes its masks, page and record into the output folder."""

    input_spec = _ReportInputs
    output_spec = _Report

    def compute(self, folder: Path) -> dict[str, Any]:
        opened, given, out_dir = self.open_scan(), self.inputs.get_traitsfree(), Path(self.inputs.out_dir)
        record = opened.record(self.inputs.provenance, _read_measurement(self.inputs.findings_file))
        mask, tissues, model = (
            Path(given[name]) if name in given else None for name in ("mask_file", "tissues_file", "model")
        )
        record = publish(opened, record, mask, tissues, out_dir, model)
        close_scan()
        files = (
            derivatives.record_path(record),
            derivatives.page_path(record),
            record.brain_mask,
            record.tissues,
        )
        return {name: file and out_dir / file for name, file in zip(OUTPUTS, files, strict=True)}


def scan_workflow(job: Job, name: str | None = None) -> LiterateWorkflow:
    """The graph that measures one scan and writes its outputs. `outputnode` has their paths."""
    scan, settings = job.scan, job.settings
    pipeline = load_pipeline(job.provenance.profile, scan.datatype)
    workflow = LiterateWorkflow(name or re.sub(r"[^A-Za-z0-9]", "_", f"{scan.name[:100]}_wf"))
    workflow.__desc__ = scan_methods(scan, pipeline, settings)

    def add(interface: type[_ScanInterface], name: str, **inputs: Any) -> Node:
        node = Node(interface(scan=scan, profile=pipeline.profile, settings=settings, **inputs), name=name)
        return add_connected(workflow, node)

    for interface, step in _steps(pipeline):
        add(interface, step.name)
    provenance = dataclasses.replace(job.provenance, methods=workflow.visit_desc())
    model = {"model": str(job.model)} if job.model else {}
    report = add(Report, "report", provenance=provenance, out_dir=str(job.out_dir), **model)
    outputnode = Node(IdentityInterface(OUTPUTS), name="outputnode")
    workflow.connect([(report, outputnode, [(each, each) for each in OUTPUTS])])
    return workflow


def scan_methods(scan: Scan, pipeline: Pipeline, settings: MeasurementSettings) -> str:
    """What this scan's graph does, for a paper: one line for each step."""
    lines = (step.describe(scan, settings) for _, step in _steps(pipeline))
    return "\n".join(filter(None, (INTRODUCTION, *lines)))


def _steps(pipeline: Pipeline) -> list[tuple[type[_ScanInterface], Step]]:
    steps: list[tuple[type[_ScanInterface], Step | None]] = [
        (BrainMask, pipeline.find_brain),
        (Segmentation, pipeline.segment),
        (Metrics, pipeline.measure),
        (NetworkScore, pipeline.score),
        (Findings, pipeline.find_faults),
    ]
    return [(interface, step) for interface, step in steps if step]


def close_scan() -> None:
    """Let go of the voxels."""
    _open_scans.clear()


def _write_result(opened: OpenScan, result: StepResult, stem: Path) -> tuple[Path | None, Path]:
    labels_file, arrays_file, content = stem.with_suffix(".nii.gz"), stem.with_suffix(".npz"), io.BytesIO()
    np.savez(content, allow_pickle=False, **result.arrays)
    write_bytes(arrays_file, content.getvalue())
    if result.labels is None:
        return None, arrays_file
    write_labels(labels_file, opened.on_input_grid(result.labels))
    return labels_file, arrays_file


def _read_result(labels_file: str | None, arrays_file: str) -> StepResult:
    labels = read_image(Path(labels_file)).volume if labels_file else None
    with np.load(arrays_file) as arrays:
        return StepResult(labels and labels.with_data(labels.data.astype(np.uint8)), dict(arrays))


def _write_measurement(measurement: Measurement, folder: Path) -> Path:
    write_bytes(path := folder / "measurement.json", _MEASUREMENT.dump_json(measurement))
    return path


def _read_measurement(file: str) -> Measurement:
    return _MEASUREMENT.validate_json(Path(file).read_bytes())
