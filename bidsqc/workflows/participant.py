"""The participant level: find the scans, and run the graphs of those whose results are missing or stale."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bidsqc.bids import derivatives
from bidsqc.bids.filters import shard_of, unmatched_labels
from bidsqc.bids.masks import find_mask
from bidsqc.bids.records import read_record, write_record
from bidsqc.bids.scans import list_scans, with_metadata
from bidsqc.bids.sites import some_of
from bidsqc.core.errors import InputError, NothingSelected, OutputError
from bidsqc.core.progress import Progress
from bidsqc.core.record import Provenance, Record
from bidsqc.core.scan import Scan
from bidsqc.core.settings import Settings
from bidsqc.io.files import sweep_partial_files, write_json, write_text
from bidsqc.pipelines import all_suffixes, load_pipeline, suffixes_of
from bidsqc.reports.methods import with_references
from bidsqc.results.measuring import memory_needed_gb, too_little_memory
from bidsqc.results.provenance import inputs_differ, is_fetched, scan_provenance, settings_provenance
from bidsqc.results.publishing import Job, is_complete, publish_failure, publish_unmeasured, start_results
from bidsqc.verdicts.policy import check_model
from bidsqc.workflows.batch import BATCH_SIZE, batch_workflow, run_jobs, submit_jobs
from bidsqc.workflows.running import write_graph
from bidsqc.workflows.scan import scan_methods, scan_workflow

logger = logging.getLogger(__name__)


def run_participant(settings: Settings) -> Counter[str]:
    """Bring the selected scans' results up to date, and count them by status."""
    derivatives.check_output_folder(settings.out_dir, settings.bids_dir)
    if settings.model:
        check_model(
            settings.model, [load_pipeline(settings.profile, each) for each in suffixes_of(settings.profile)]
        )
    listed = _select(settings)
    scans = _own_share(listed, settings)
    stored = [read_record(settings.out_dir, derivatives.record_path(scan)) for scan in scans]
    if other := {each.provenance.profile for each in stored if each and each.measured} - {settings.profile}:
        raise OutputError(
            f"{settings.out_dir} holds these scans' results from --profile {other.pop()}. "
            f"Use that profile, or another output folder for {settings.profile}."
        )
    shared = {
        datatype: settings_provenance(load_pipeline(settings.profile, datatype), settings.measurement)
        for datatype in {scan.datatype for scan in listed}
    }
    jobs = _jobs(scans, stored, shared, settings)
    pending = [job for job, earlier in zip(jobs, stored, strict=True) if _needs_measuring(job, earlier)]
    others = sum(not scan.skip for scan in scans) - len(pending)
    logger.info("%d scans selected: %d to measure, %d unchanged.", len(scans), len(pending), others)
    if settings.dry_run:
        return Counter()

    start_results(settings.out_dir, settings.bids_dir)
    _write_logs(scans, listed, shared, settings)
    if settings.write_graph:
        _write_graphs([job for job in jobs if not job.scan.skip], settings.out_dir / "logs")
    names = {job.scan.name for job in pending}
    counts = Counter(
        _carry_over(job, earlier)
        for job, earlier in zip(jobs, stored, strict=True)
        if job.scan.name not in names
    )
    try:
        counts += _measure(pending, settings)
    finally:
        common = {"", "logs", "figures", "verdicts", derivatives.SIGNATURES}
        folders = {derivatives.record_path(scan).parent for scan in scans} | common
        sweep_partial_files(settings.out_dir / folder for folder in folders)
    if settings.resources.detached:
        logger.info("Submitted %d jobs. Run the group level when they have ended.", len(pending))
        return counts
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "no scans"
    logger.info("Participant level finished%s: %s.", "" if counts["failed"] else " successfully", summary)
    return counts


def _select(settings: Settings) -> list[Scan]:
    selection, suffixes = settings.selection, suffixes_of(settings.profile)
    scans = list_scans(settings.bids_dir, selection, suffixes)
    if not scans:
        raise NothingSelected(
            f"No scan was selected in {settings.bids_dir}. Check the filters, and that the scans lie in "
            f"sub-*/[ses-*/]{' or '.join(suffixes)} and end in {', '.join(all_suffixes(settings.profile))}."
        )
    if absent := unmatched_labels(selection, scans):
        logger.warning("No scan was selected for %s.", some_of(map("-".join, absent)))
    return scans


def _own_share(listed: Sequence[Scan], settings: Settings) -> list[Scan]:
    """This shard's scans, or all, with their sidecars and given masks."""
    scans = with_metadata(settings.bids_dir, shard_of(listed, settings.selection.shard), strict=False)
    scans = _with_given_masks(scans, settings)
    if settings.masks_dir and (without := [scan.name for scan in scans if not (scan.mask_path or scan.skip)]):
        logger.warning(
            "--masks has no mask for %d scans, such as %s: they get automatic ones.", len(without), without[0]
        )
    return scans


def _with_given_masks(scans: Iterable[Scan], settings: Settings) -> list[Scan]:
    folder = settings.masks_dir
    return [
        dataclasses.replace(each, mask_path=find_mask(folder, each)) if folder else each for each in scans
    ]


def _jobs(
    scans: Sequence[Scan],
    stored: Sequence[Record | None],
    shared: Mapping[str, Provenance],
    settings: Settings,
) -> list[Job]:
    """`stored` holds each scan's earlier record, and `shared` the provenance of each datatype."""
    masks_dir = derivatives.way_between(settings.bids_dir, settings.masks_dir) if settings.masks_dir else None
    jobs = []
    for listed, earlier in zip(scans, stored, strict=True):
        scan = _with_earlier_sidecar(listed, earlier)
        provenance = scan_provenance(
            shared[scan.datatype], scan, settings.bids_dir, earlier.provenance if earlier else None
        )
        provenance = dataclasses.replace(provenance, masks_dir=masks_dir)
        jobs.append(Job(scan, provenance, settings.measurement, settings.out_dir, settings.model))
    return jobs


def _with_earlier_sidecar(scan: Scan, earlier: Record | None) -> Scan:
    """A sidecar that is not fetched is taken to say what it said."""
    if not (scan.unread_sidecar and earlier and earlier.measured):
        return scan
    return dataclasses.replace(scan, metadata={**scan.metadata, **earlier.metadata}, site=earlier.site)


def _needs_measuring(job: Job, earlier: Record | None) -> bool:
    if job.scan.skip or not (earlier and earlier.measured):
        return not job.scan.skip
    if job.provenance.fingerprint == earlier.provenance.fingerprint and _has_all_files(job, earlier):
        return False
    # Content that was dropped, as DataLad users do after each wave, leaves its result as it is.
    return is_fetched(job.scan.path) or inputs_differ(job.provenance, earlier.provenance)


def _has_all_files(job: Job, earlier: Record) -> bool:
    signed = load_pipeline(job.provenance.profile, job.scan.datatype).signature is not None
    signature = job.out_dir / derivatives.signature_path(job.scan)
    return is_complete(earlier, job.out_dir) and (not signed or signature.exists())


def _carry_over(job: Job, earlier: Record | None) -> str:
    """The status of a scan that is not measured in this run."""
    scan, now = job.scan, job.provenance
    if scan.skip or not earlier:
        logger.warning("%s is skipped. %s", scan.name, scan.skip)
        if not (earlier and earlier.measured):  # a stray x.nii.gz.md5 must not erase the result of x.nii.gz
            publish_unmeasured(job, "skipped", scan.skip or "")
        return "skipped"
    if now.fingerprint != earlier.provenance.fingerprint:
        logger.warning(
            "%s keeps a result from other settings or another version: it is not fetched.", scan.name
        )
        return earlier.status
    # A new checkout has new stamps. Keeping them spares hashing the same files again.
    provenance = dataclasses.replace(
        earlier.provenance,
        file_stamp=now.file_stamp,
        annex_key=now.annex_key,
        companions=now.companions,
        masks_dir=now.masks_dir,
    )
    if (scan.site, provenance) != (earlier.site, earlier.provenance):
        write_record(job.out_dir, dataclasses.replace(earlier, site=scan.site, provenance=provenance))
    return earlier.status


def _write_logs(
    own: Sequence[Scan], listed: Sequence[Scan], shared: Mapping[str, Provenance], settings: Settings
) -> None:
    """The settings and the methods paragraph. One scan stands for its kind.

    Every shard writes these files, so each also speaks for the contrasts that only the others have.
    """
    kinds = {(scan.suffix, bool(scan.mask_path)): scan for scan in reversed(own) if not scan.skip}
    own_suffixes = {suffix for suffix, _ in kinds}
    others = {
        scan.suffix: scan for scan in reversed(listed) if not (scan.skip or scan.suffix in own_suffixes)
    }
    for scan in _with_given_masks(others.values(), settings):
        kinds[scan.suffix, bool(scan.mask_path)] = scan
    chosen: dict[str, object] = {}
    paragraphs = []
    for _, scan in sorted(kinds.items()):
        pipeline = load_pipeline(settings.profile, scan.datatype)
        chosen = {**shared[scan.datatype].settings, **chosen}
        paragraphs.append(scan_methods(scan, pipeline, settings.measurement))
    logs = settings.out_dir / "logs"
    write_json(logs / "settings.json", {"profile": settings.profile, **chosen})
    write_text(logs / "methods.md", with_references("\n\n".join(dict.fromkeys(paragraphs))) + "\n")


def _write_graphs(jobs: Sequence[Job], logs: Path) -> None:
    """That of one scan of each contrast, and that of the first batch."""
    for suffix, job in {job.scan.suffix: job for job in jobs}.items():
        write_graph(scan_workflow(job, "scan"), logs / f"scan_{suffix}.dot")
    batch = jobs[:BATCH_SIZE]
    write_graph(batch_workflow(batch, {job.scan.name: 0 for job in batch}), logs / "participant.dot")


def _measure(jobs: Sequence[Job], settings: Settings) -> Counter[str]:
    counts: Counter[str] = Counter()
    resources = settings.resources
    needed_gb = {job.scan.name: memory_needed_gb(job.scan, settings.profile) for job in jobs}
    # A cluster's nodes have other memory than the one that submits the jobs.
    too_large = {
        name for name, each in needed_gb.items() if each > resources.memory_gb and not resources.plugin
    }
    if resources.detached:
        submit_jobs(jobs, needed_gb, resources)
        return counts
    with Progress(len(jobs), "Measuring") as progress:

        def finished(record: Record) -> None:
            counts[record.status] += 1
            if record.status == "failed":
                logger.warning("%s failed. %s", record.name, record.message)
            progress.advance(" ".join([record.name, record.status, *record.flags]))

        for job in jobs:
            if job.scan.name in too_large:
                message = too_little_memory(needed_gb.pop(job.scan.name), resources.memory_gb)
                message += " Measure it with more memory, or a higher --mem-gb."
                finished(publish_failure(job, InputError(message)))
        if fitting := [job for job in jobs if job.scan.name not in too_large]:
            run_jobs(fitting, needed_gb, resources, finished)
    return counts
