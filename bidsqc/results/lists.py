"""The lists that the group level hands on: the scans to use, the sessions to repeat, other tools' inputs."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import pandas as pd

from bidsqc.bids.fmriprep import QUERIES, fmriprep_filters
from bidsqc.bids.sites import some_of
from bidsqc.core.pipeline import GroupExtras, Shortfall
from bidsqc.core.record import Record, Verdict
from bidsqc.io.files import remove_with_empty_folders, write_text
from bidsqc.io.nifti import write_labels
from bidsqc.io.tables import tsv_text
from bidsqc.pipelines import REGISTRY, load_pipeline
from bidsqc.results.study import Study
from bidsqc.results.tables import identifiers, reasons_text
from bidsqc.verdicts.selection import Repeats, choose_runs, session_name, shortfall_of

SELECTION = "selection"
FILTER_ENDING = "_filter.json"
COLUMNS = {
    "selected": "participant_id session_id suffix kind bids_name path verdict quality rating rank runs",
    "rescan": "participant_id session_id suffix kind site action cause flags scans reasons",
    "fmriprep": "participant_id session_id filter t1w bold left_out",
    "freesurfer": "subject_id participant_id t1w t2w flair",
}

Row = dict[str, Any]


def write_lists(out_dir: Path, study: Study, verdicts: Mapping[str, Verdict]) -> dict[str, GroupExtras]:
    """Write the lists in place of those of earlier runs. Return them by datatype, or under SELECTION.

    A pipeline with `group_extras` makes its own. The scans of all others share `selection/`.
    """
    extras, shared = {}, []
    for pipeline, records in study.by_pipeline():
        if pipeline.group_extras:
            extras[pipeline.datatype] = pipeline.group_extras(records, verdicts)
        else:
            shared += [each for each in records if each.suffix in pipeline.suffixes]
    extras = extras or {SELECTION: selection_lists(shared, verdicts)}
    for each in extras.values():
        for name, text in each.files.items():
            _write_if_changed(out_dir / name, text)
        for name, make in each.masks.items():
            write_labels(out_dir / name, make(out_dir))
    current = {out_dir / name for each in extras.values() for name in (*each.files, *each.masks)}
    remove_with_empty_folders(out_dir, _existing_lists(out_dir) - current)
    return extras


def _existing_lists(out_dir: Path) -> set[Path]:
    """Those of any profile, since a first run in which every scan failed may have had the wrong one."""
    makers = filter(None, (selection_lists, *(load_pipeline(profile).group_extras for profile in REGISTRY)))
    of_no_scans = [make([], {}) for make in makers]
    patterns = [pattern for each in of_no_scans for pattern in (*each.files, *each.replaces)]
    return {path for pattern in patterns for path in out_dir.glob(pattern)}


def selection_lists(records: Sequence[Record], verdicts: Mapping[str, Verdict]) -> GroupExtras:
    """The files of `selection/`."""
    repeats = choose_runs(records, verdicts)
    selected = frozenset(record.name for each in repeats for run in each.chosen for record in run)
    shortfalls = [found for each in repeats if (found := shortfall_of(each, verdicts))]
    by_name = {record.name: record for record in records}
    filters, jobs = _fmriprep(records, selected)
    tables = {
        "selected": [row for each in repeats for row in _selected_rows(each, verdicts)],
        "rescan": [_rescan_row(each, by_name, verdicts) for each in shortfalls],
        "fmriprep": jobs,
        "freesurfer": _freesurfer_rows(repeats),
    }
    files = {
        f"{SELECTION}/{name}.tsv": tsv_text(pd.DataFrame(rows, columns=COLUMNS[name].split()))
        for name, rows in tables.items()
    }
    return GroupExtras(
        files | {f"{SELECTION}/{name}": text for name, text in filters.items()},
        tuple(_notes([each for each in records if each.name in selected], jobs)),
        (f"{SELECTION}/fmriprep/sub-*{FILTER_ENDING}",),
        selected,
        shortfalls=shortfalls,
    )


def _write_if_changed(path: Path, text: str) -> None:
    """A large study has thousands of lists, and a job that depends on one should not see a new date."""
    with contextlib.suppress(OSError):
        if path.read_bytes() == text.encode(errors="replace"):
            return
    write_text(path, text)


def _selected_rows(repeats: Repeats, verdicts: Mapping[str, Verdict]) -> list[Row]:
    return [
        {
            **identifiers(record),
            "kind": repeats.kind,
            "bids_name": record.name,
            "verdict": (verdict := verdicts[record.name]).decision,
            "quality": None if verdict.quality is None else round(verdict.quality, 3),
            "rating": verdict.label and round(verdict.label.rating, 2),
            "rank": rank,
            "runs": len(repeats.runs),
        }
        for rank, run in enumerate(repeats.chosen, start=1)
        for record in run
    ]


def _rescan_row(shortfall: Shortfall, records: Mapping[str, Record], verdicts: Mapping[str, Verdict]) -> Row:
    lost = [records[name] for name in shortfall.scans]
    faults = (flag for each in lost for flag, finding in each.findings.items() if finding.grade != "mild")
    return {
        **identifiers(lost[0]),
        "kind": shortfall.kind,
        "site": lost[0].site,
        "action": "rescan" if shortfall.rescan else "repair",
        "cause": shortfall.cause,
        "flags": ",".join(dict.fromkeys(faults)),
        "scans": ",".join(shortfall.scans),
        "reasons": reasons_text(lost[0], verdicts[lost[0].name]),
    }


def _fmriprep(records: Sequence[Record], selected: Set[str]) -> tuple[dict[str, str], list[Row]]:
    """The filter files' texts by path in the folder, and a row for each."""
    subjects = defaultdict(list)
    for record in records:
        if record.suffix in QUERIES and record.stale != "gone" and not record.misnamed:
            subjects[record.entities["sub"]].append(record)
    files, rows = {}, []
    for subject, own in sorted(subjects.items()):
        if all(each.status == "skipped" for each in own):
            continue
        wanted = [each for each in own if each.name in selected]
        sessions = sorted({each.entities["ses"] for each in own if "ses" in each.entities})
        for session in (None, *(sessions if len(sessions) > 1 else ())):
            names = _unenhanced([each for each in wanted if session in (None, each.entities.get("ses"))])
            filters = fmriprep_filters(own, names, session)
            left_out = names - {scan.name for each in filters for scan in each.scans}
            for number, each in enumerate(filters, start=1):
                parts = (f"sub-{subject}", session and f"ses-{session}", number > 1 and f"batch-{number}")
                path = f"fmriprep/{'_'.join(part for part in parts if part)}{FILTER_ENDING}"
                files[path] = json.dumps(each.queries, indent=2, ensure_ascii=False) + "\n"
                suffixes = [scan.suffix for scan in each.scans]
                row = {"participant_id": parts[0], "session_id": parts[1], "filter": path}
                counts = {"t1w": suffixes.count("T1w"), "bold": suffixes.count("bold")}
                rows.append(row | counts | {"left_out": ",".join(sorted(left_out))})
    return files, rows


def _unenhanced(records: Sequence[Record]) -> set[str]:
    """fMRIPrep averages a contrast's structural scans, so an enhanced one goes only where it is alone."""
    plain = {each.suffix for each in records if "ce" not in each.entities and each.datatype == "anat"}
    return {each.name for each in records if "ce" not in each.entities or each.suffix not in plain}


def _freesurfer_rows(repeats: Sequence[Repeats]) -> list[Row]:
    """One for each session with a usable T1w scan. Of several echoes, the first is given."""
    sessions: dict[str, Row] = defaultdict(dict)
    for each in repeats:
        if each.chosen and each.kind in ("T1w", "T2w", "FLAIR"):
            record = each.chosen[0][0]
            sessions[each.session] |= {
                "subject_id": session_name(record),
                "participant_id": identifiers(record)["participant_id"],
                each.kind.lower(): record.provenance.source,
            }
    return [row for row in sessions.values() if "t1w" in row]


def _notes(selected: Sequence[Record], jobs: Sequence[Row]) -> Iterator[str]:
    if strangers := [each.name for each in selected if "different_person" in each.flags]:
        yield (
            f"Selected scans may be another person's: {some_of(strangers, most=3)}. Check their labels "
            "before you hand the lists on, since other tools average a participant's scans."
        )
    whole = [row for row in jobs if not row["session_id"]]
    split = sorted({row["participant_id"] for row in whole if row["left_out"] or "_batch-" in row["filter"]})
    if split:
        yield (
            f"One fMRIPrep filter cannot name all the selected scans of {some_of(split, most=3)}. "
            f"`{SELECTION}/fmriprep.tsv` lists the further filters, and what each leaves out."
        )
