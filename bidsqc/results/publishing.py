"""Writing one scan's outputs: its masks, pictures, page, verdict and record."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bidsqc.bids import derivatives
from bidsqc.bids.records import is_stored, read_record, verdict_path, write_record, write_verdict
from bidsqc.core.errors import BidsqcError, Bug, DataError, NothingToMeasure
from bidsqc.core.findings import Finding
from bidsqc.core.pipeline import Pipeline
from bidsqc.core.record import Provenance, Record, Status, Verdict
from bidsqc.core.scan import Scan
from bidsqc.core.settings import MeasurementSettings
from bidsqc.io.files import remove_files, write_bytes, write_text
from bidsqc.pipelines import load_pipeline
from bidsqc.ratings.store import make_ratings_folder
from bidsqc.reports.migration import migrate_pictures
from bidsqc.reports.panels import Panels, panels_path, read_panels, thumbnail_path, write_panels
from bidsqc.reports.scan_page import write_scan_page
from bidsqc.results.measuring import OpenScan, bare_record
from bidsqc.results.provenance import inputs_differ
from bidsqc.verdicts.policy import judge_scans, reference_quantiles

logger = logging.getLogger(__name__)

FOLDER_IN_PATH = re.compile(r"""(?<=["'\s])/[^"'\n]*/""")
OUT_OF_MEMORY = "There was not enough memory to measure this scan."


@dataclass(frozen=True)
class Job:
    """One scan to measure, and where its results go."""

    scan: Scan
    provenance: Provenance
    settings: MeasurementSettings
    out_dir: Path
    model: Path | None = None


def start_results(out_dir: Path, bids_dir: Path | None = None) -> None:
    derivatives.start_output_folder(out_dir, bids_dir)
    make_ratings_folder(out_dir)


def publish(
    opened: OpenScan,
    record: Record,
    mask: Path | None,
    tissues: Path | None,
    out_dir: Path,
    model: Path | None,
) -> Record:
    """Write all outputs of a measured scan, with copies of these label files. Return the stored record."""
    scan, pipeline = opened.scan, opened.pipeline
    panels = pipeline.panels(opened.prepared, record)
    contents = {
        "brain_mask": (derivatives.brain_mask_path(scan), mask and mask.read_bytes()),
        "tissues": (derivatives.tissues_path(scan), tissues and tissues.read_bytes()),
        "timeseries": (
            derivatives.timeseries_path(scan),
            pipeline.timeseries and pipeline.timeseries(opened.prepared).encode(),
        ),
    }
    if not (out_dir / derivatives.DESCRIPTION).exists():  # a graph in a user's workflow may be the first
        start_results(out_dir)
    # An earlier record stays until it is replaced, but without its verdict it no longer counts as complete.
    remove_files([out_dir / verdict_path(record), out_dir / crash_path(record)])
    for field, (path, content) in contents.items():
        if isinstance(content, bytes):
            write_bytes(out_dir / path, content)
            record = dataclasses.replace(record, **{field: str(path)})  # type: ignore[arg-type]
    if pipeline.signature:
        write_bytes(out_dir / derivatives.signature_path(scan), pipeline.signature(opened.prepared))
    if panels:
        write_panels(out_dir, record, panels)
    _finish(record, panels, out_dir, model)
    return record


def publish_failure(job: Job, error: BaseException) -> Record:
    """The record of a scan that met this error. It replaces a result only if the input has changed."""
    findings: Mapping[str, Finding] = {}
    if isinstance(error, Bug):
        crash = crash_path(job.scan)
        write_text(job.out_dir / crash, FOLDER_IN_PATH.sub("", error.traceback))
        message = f"A bug in bidsqc ({error.kind}) stopped this scan. Please report it with {crash}."
    elif isinstance(error, BidsqcError):
        message, findings = str(error), error.findings
    else:
        message = OUT_OF_MEMORY
    earlier = read_record(job.out_dir, derivatives.record_path(job.scan))
    # Only the new content's own fault tells anything of the scan. Any other may pass.
    superseded = (
        isinstance(error, DataError) and earlier and inputs_differ(job.provenance, earlier.provenance)
    )
    unread = earlier and not earlier.provenance.profile and not isinstance(error, DataError)
    if earlier and (earlier.measured or unread) and not superseded:  # a later run may be able to read it
        return bare_record(job.scan, "failed", f"{message} Its earlier result is kept.", job.provenance)
    return publish_unmeasured(
        job, "skipped" if isinstance(error, NothingToMeasure) else "failed", message, findings
    )


def publish_unmeasured(
    job: Job, status: Status, message: str, findings: Mapping[str, Finding] | None = None
) -> Record:
    """Write the record and the page of a scan without numbers."""
    scan, out_dir = job.scan, job.out_dir
    record = bare_record(scan, status, message, dataclasses.replace(job.provenance, fingerprint=None))
    record = dataclasses.replace(record, findings=findings or {})
    earlier = [verdict_path(record), thumbnail_path(record), panels_path(record.name)]
    if not scan.skip:
        earlier += [derivatives.record_path(scan), derivatives.brain_mask_path(scan)]
        earlier += [derivatives.tissues_path(scan), derivatives.timeseries_path(scan)]
        earlier += [derivatives.signature_path(scan)]
    remove_files(out_dir / path for path in earlier if out_dir / path != scan.mask_path)
    _finish(record, None, out_dir, job.model)
    return record


def is_shown(out_dir: Path, record: Record, verdict: Verdict) -> bool:
    """Whether the scan's page is there, and has this verdict."""
    return is_stored(out_dir, record, verdict) and (out_dir / derivatives.page_path(record)).exists()


def show_verdict(out_dir: Path, record: Record, verdict: Verdict, pipeline: Pipeline) -> bool:
    """Store a new verdict and write the scan's page again. Return whether its files allowed that."""
    thumbnail = out_dir / thumbnail_path(record)
    if not record.provenance.methods and thumbnail.exists():
        migrate_pictures(out_dir, record)
    elif record.measured and not _has_its_data(record, out_dir):
        logger.warning("Some files of %s are missing. Run the participant level.", record.name)
        return False
    panels = read_panels(out_dir, record)
    if panels is None and thumbnail.exists():  # a new page would lose the pictures that the old one has
        logger.warning(
            "The pictures of %s are damaged or missing, so its page keeps its old verdict.", record.name
        )
        return False
    _write_page(out_dir, record, verdict, panels, pipeline)
    return True


def output_files(record: Record) -> list[PurePosixPath]:
    """All that a run may have written for a scan, relative to the output folder. The record comes last."""
    labels = [*_named_files(record), derivatives.signature_path(record)]
    pictures = [thumbnail_path(record), panels_path(record.name), derivatives.page_path(record)]
    return [verdict_path(record), *labels, *pictures, crash_path(record), derivatives.record_path(record)]


def is_complete(record: Record, out_dir: Path) -> bool:
    """Whether the files that a record vouches for are all there."""
    return (out_dir / derivatives.page_path(record)).exists() and _has_its_data(record, out_dir)


def _has_its_data(record: Record, out_dir: Path) -> bool:
    """All of those but the page, which can be written from them."""
    files = [verdict_path(record), *_named_files(record)]
    pictures = [thumbnail_path(record), panels_path(record.name)]  # a pipeline draws both or neither
    files += pictures if any((out_dir / each).exists() for each in pictures) else []
    return all((out_dir / file).exists() for file in files)


def _named_files(record: Record) -> list[PurePosixPath]:
    return [PurePosixPath(each) for each in (record.brain_mask, record.tissues, record.timeseries) if each]


def crash_path(scan: Scan | Record) -> PurePosixPath:
    return PurePosixPath("logs", f"{scan.name}_crash.txt")


def _finish(record: Record, panels: Panels | None, out_dir: Path, model: Path | None) -> None:
    pipeline = load_pipeline(record.provenance.profile, record.datatype)
    verdict = judge_scans([record], pipeline, model)[record.name]
    _write_page(out_dir, record, verdict, panels, pipeline, with_record=True)


def write_judged_page(
    out_dir: Path,
    record: Record,
    verdict: Verdict,
    panels: Panels | None,
    pipeline: Pipeline,
    alone: bool = False,
) -> None:
    """The scan's page, and nothing else. One that is `alone` links to no study."""
    comparable = record.measured and not record.stale and pipeline.outside_model(record) is None
    reference = reference_quantiles(pipeline) if comparable else {}
    write_scan_page(out_dir, record, verdict, panels, pipeline.metrics, reference, alone)


def _write_page(
    out_dir: Path,
    record: Record,
    verdict: Verdict,
    panels: Panels | None,
    pipeline: Pipeline,
    with_record: bool = False,
) -> None:
    write_judged_page(out_dir, record, verdict, panels, pipeline)
    if with_record:
        write_record(out_dir, record)
    write_verdict(out_dir, record, verdict)  # last, since it vouches for the rest
