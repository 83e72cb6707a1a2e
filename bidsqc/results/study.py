"""A study's stored records, compared with its dataset as it is now."""

import dataclasses
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath

from bidsqc.bids.filters import select
from bidsqc.bids.masks import find_mask
from bidsqc.bids.participants import Trait, read_traits, scan_times
from bidsqc.bids.records import read_records
from bidsqc.bids.scans import CLOSED_FOLDER, list_scans, with_metadata
from bidsqc.core.errors import DataError, InputError, NothingSelected, UsageError
from bidsqc.core.findings import FLAGS, Finding, worst_first
from bidsqc.core.pipeline import Pipeline
from bidsqc.core.record import Provenance, Record, Staleness
from bidsqc.core.scan import Scan
from bidsqc.core.settings import Selection, Settings
from bidsqc.io.files import remove_with_empty_folders
from bidsqc.pipelines import DEFAULT_PROFILE, REGISTRY, load_pipeline, suffixes_of
from bidsqc.results.measuring import bare_record
from bidsqc.results.provenance import MASK, inputs_differ, scan_provenance
from bidsqc.results.publishing import output_files
from bidsqc.verdicts.selection import session_name

logger = logging.getLogger(__name__)

RERUN = "Run the participant level."
WHY_STALE: dict[Staleness, str] = {
    "unmeasured": f"This scan has not been measured. {RERUN}",
    "changed": f"This scan, its sidecar or its mask has changed since it was measured. {RERUN}",
    "older": f"This scan's numbers are of another version of the metrics, and are kept apart. {RERUN}",
    "gone": "This scan is no longer in the dataset. `--prune` deletes its results.",
}
FIRST_VISIT = re.compile(r"base|bl$|pre|screen|test", re.IGNORECASE)
NOT_COMPARED = "BIDS_DIR holds no scans, so new, changed and removed ones could not be noticed."
MASKS_NOT_COMPARED = (
    "Some scans were measured with given masks. Add --masks, so that a changed one is noticed."
)


@dataclass(frozen=True)
class Study:
    """Every scan that has results or is in the dataset, sorted by name."""

    profile: str
    records: Sequence[Record]
    selected: frozenset[str]  # the names of those that the filters choose for the gate
    compared: bool  # with a dataset that holds scans
    notes: tuple[str, ...]
    traits: Sequence[Trait] = ()  # the participants' columns that the user named
    times: Mapping[str, datetime] = field(default_factory=dict)  # by scan name; outputs hold only their order

    def by_pipeline(self) -> list[tuple[Pipeline, list[Record]]]:
        return by_pipeline(self.profile, self.records)

    def sessions(self) -> dict[str, list[Record]]:
        """Each session's scans by its name. A person's sessions are in order: by date, or else by label."""
        people: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
        for record in self.records:
            people[record.entities.get("sub", "")][session_name(record)].append(record)
        sessions: dict[str, list[Record]] = {}
        for own in people.values():
            times = {name: time for name, scans in own.items() if (time := self.session_time(scans))}
            by_label = sorted(own, key=lambda name: _label_order(name.partition("_ses-")[2]))
            in_order = sorted(by_label, key=times.__getitem__) if len(times) == len(own) else by_label
            sessions |= {name: own[name] for name in in_order}
        return sessions

    def session_time(self, scans: Iterable[Record]) -> datetime | None:
        """When the first of these scans was made, if the dataset says."""
        return min((self.times[each.name] for each in scans if each.name in self.times), default=None)

    def contrasts(self) -> dict[str, Pipeline]:
        """The suffixes that get a table and a page, each with its pipeline. There is always one."""
        groups = self.by_pipeline() or [(load_pipeline(self.profile), [])]
        found = {
            suffix: pipeline
            for pipeline, own in groups
            for suffix in pipeline.suffixes
            if any(record.suffix == suffix for record in own)
        }
        return found or {groups[0][0].suffixes[0]: groups[0][0]}


def _label_order(label: str) -> tuple[bool, list[int | str]]:
    """Baseline comes first, and month6 before month12."""
    parts = re.split(r"(\d+)", label.casefold())
    return not FIRST_VISIT.match(label), [
        int(part) if index % 2 else part for index, part in enumerate(parts)
    ]


def by_pipeline(profile: str, records: Iterable[Record]) -> list[tuple[Pipeline, list[Record]]]:
    """The pipelines that have records. One of a datatype that is not measured goes to the first."""
    groups: dict[str, list[Record]] = {datatype: [] for datatype in suffixes_of(profile)}
    for record in records:
        groups.get(record.datatype, next(iter(groups.values()))).append(record)
    return [(load_pipeline(profile, datatype), own) for datatype, own in groups.items() if own]


def check_compared_columns(settings: Settings) -> None:
    """Refuse what `--compare-by` cannot use, before hours of measuring."""
    scans = list_scans(settings.bids_dir, Selection(), suffixes_of(settings.profile))
    read_traits(settings.bids_dir, scans, settings.compare_by, {})


def read_study(settings: Settings) -> Study:
    """The stored records, each marked if it is stale. One of a changed or removed scan loses its numbers."""
    records = _stored_records(settings.out_dir)
    profile, bids_dir = _profile_of(records), settings.bids_dir
    records = [
        dataclasses.replace(record, stale="older")
        if record.measured and record.provenance.metrics_version != pipeline.metrics_version
        else record
        for pipeline, own in by_pipeline(profile, records)
        for record in own
    ]
    scans = list_scans(bids_dir, Selection(), suffixes_of(profile)) if bids_dir.is_dir() else []
    notes = [] if scans else [NOT_COMPARED]
    if scans:
        notes += _masks_out_of_reach(records, settings)
        records = _against_dataset(records, with_metadata(bids_dir, scans), profile, settings)
    if settings.prune:
        records = _pruned(records, settings, bool(scans))
    records = _with_group_findings(sorted(records, key=lambda record: record.name), profile, settings.out_dir)
    selected = select(settings.selection, records)
    # No filter but the subject's can tell what a closed folder holds.
    closed = [record for record in records if record.suffix == CLOSED_FOLDER]
    selected += select(Selection(settings.selection.subjects), closed)
    if not selected:
        raise NothingSelected(f"The filters select none of the scans in {settings.out_dir}.")
    names = frozenset(record.name for record in selected)
    traits = read_traits(bids_dir, scans, settings.compare_by, {each.name: each.site for each in records})
    times = scan_times(bids_dir, scans) if scans else {}
    return Study(profile, records, names, bool(scans), (*_notes(records), *notes), traits, times)


def _stored_records(out_dir: Path) -> list[Record]:
    if not (records := read_records(out_dir) if out_dir.is_dir() else []):
        raise InputError(f"{out_dir} holds no results. {RERUN}")
    return records


def _profile_of(records: Sequence[Record]) -> str:
    names = Counter(record.provenance.profile for record in records if record.measured)
    if len(names) > 1:
        found = " and ".join(f"{count} {name}" for name, count in names.items())
        raise DataError(f"The results mix profiles ({found}). Give each profile its own output folder.")
    named = (*names, *(each.provenance.profile for each in records))
    return next((name for name in named if name in REGISTRY), DEFAULT_PROFILE)


def _against_dataset(
    records: Sequence[Record], scans: Sequence[Scan], profile: str, settings: Settings
) -> list[Record]:
    unmatched = {scan.name: scan for scan in scans}
    closed = {
        PurePosixPath(scan.path.relative_to(settings.bids_dir))
        for scan in scans
        if scan.suffix == CLOSED_FOLDER
    }
    current = []
    for record in records:
        scan = unmatched.pop(record.name, None)
        if scan is None and closed.intersection(PurePosixPath(record.provenance.source).parents):
            current.append(record)  # out of reach, and not known to have changed
        elif scan is None and (record.status == "skipped" or record.suffix == CLOSED_FOLDER):
            _delete(record, settings.out_dir)  # it holds nothing, and was likely renamed or opened
        elif scan is None:
            current.append(_withdrawn(record, "gone"))
        elif scan.skip and record.measured:  # only a file of another format is left under its name
            current.append(dataclasses.replace(_withdrawn(record, "gone"), misnamed=scan.misnamed))
        elif record.status == "skipped" and not (scan.skip or record.provenance.file_sha256):
            # It was never opened, for a reason that has gone.
            current.append(_withdrawn(record, "unmeasured"))
        elif _has_changed(scan, record, settings):
            current.append(_withdrawn(record, "changed"))
        elif scan.unread_sidecar:
            current.append(record)
        else:
            metadata = {**record.metadata, **scan.metadata}
            current.append(
                dataclasses.replace(record, site=scan.site, metadata=metadata, misnamed=scan.misnamed)
            )
    for scan in unmatched.values():
        source = scan.path.relative_to(settings.bids_dir).as_posix()
        record = bare_record(scan, "skipped", scan.skip, Provenance(profile, source=source))
        current.append(
            dataclasses.replace(record, misnamed=scan.misnamed)
            if scan.skip
            else _withdrawn(record, "unmeasured")
        )
    return current


def _has_changed(scan: Scan, record: Record, settings: Settings) -> bool:
    earlier, masks_dir = record.provenance, _masks_dir(record, settings)
    if masks_dir:
        scan = dataclasses.replace(scan, mask_path=find_mask(masks_dir, scan))
    now = scan_provenance(earlier, scan, settings.bids_dir, earlier)
    return inputs_differ(now, earlier, compare_masks=masks_dir is not None)


def _masks_dir(record: Record, settings: Settings) -> Path | None:
    remembered = record.provenance.masks_dir and settings.bids_dir / record.provenance.masks_dir
    return settings.masks_dir or (remembered if remembered and remembered.is_dir() else None)


def _masks_out_of_reach(records: Sequence[Record], settings: Settings) -> list[str]:
    masked = (record for record in records if MASK in record.provenance.companions)
    return [MASKS_NOT_COMPARED] if any(_masks_dir(record, settings) is None for record in masked) else []


def _withdrawn(record: Record, stale: Staleness) -> Record:
    return dataclasses.replace(
        record, status="skipped", stale=stale, message=WHY_STALE[stale], values={}, missing={}, findings={}
    )


def _pruned(records: Sequence[Record], settings: Settings, compared: bool) -> list[Record]:
    if not compared:
        raise UsageError(f"--prune would delete every result, since {settings.bids_dir} holds no scans.")
    gone = [record for record in records if record.stale == "gone"]
    if any(each.provenance.fingerprint for each in gone) and not any(each.measured for each in records):
        raise UsageError(
            f"--prune would delete every result, since {settings.bids_dir} holds none of the measured scans. "
            "Is it the right dataset?"
        )
    for record in gone:
        _delete(record, settings.out_dir)
    logger.info("Deleted the results of %d scans that left the dataset. Their ratings stay.", len(gone))
    return [record for record in records if record.stale != "gone"]


def _delete(record: Record, out_dir: Path) -> None:
    remove_with_empty_folders(out_dir, [out_dir / path for path in output_files(record)])


def _with_group_findings(records: Sequence[Record], profile: str, out_dir: Path) -> list[Record]:
    measured = [record for record in records if record.measured]
    sources = [_duplicates(measured)]
    sources += [
        each.group_findings(own, out_dir)
        for each, own in by_pipeline(profile, measured)
        if each.group_findings
    ]
    return [
        dataclasses.replace(record, findings=worst_first(record.findings, *added))
        if (added := [source[record.name] for source in sources if record.name in source])
        else record
        for record in records
    ]


def _duplicates(records: Sequence[Record]) -> Mapping[str, Mapping[str, Finding]]:
    names = defaultdict(list)
    for record in records:
        if record.provenance.voxel_sha256:
            names[record.provenance.voxel_sha256].append(record.name)
    flag = FLAGS["duplicate"]
    return {
        name: {flag.name: flag.finding(f"the same voxels are stored as {same[name == same[0]]}")}
        for same in names.values()
        if len(same) > 1
        for name in same
    }


def _notes(records: Sequence[Record]) -> list[str]:
    stale = Counter(record.stale for record in records if record.stale)
    notes = [
        f"{count} of {len(records)} scans are not current. {WHY_STALE[why]}" for why, count in stale.items()
    ]
    methods: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for record in records:
        if record.measured and not record.stale:
            settings = json.dumps(record.provenance.settings, sort_keys=True)
            methods[record.datatype][record.provenance.version, settings] += 1
    for counts in methods.values():
        if len(counts) > 1:
            sizes = " and ".join(str(count) for _, count in counts.most_common())
            notes.append(
                f"The results are mixed: groups of {sizes} scans were measured with different versions of "
                "bidsqc, templates, motion models or limits. Measure all with the same options."
            )
    return notes
