"""The quality gate: which scans block a dataset."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bidsqc.bids.filters import unmatched_labels
from bidsqc.bids.listed_scans import NAME_COLUMNS, ScanMatcher, scan_names
from bidsqc.bids.names import scan_name
from bidsqc.core.errors import DataError
from bidsqc.core.pipeline import Shortfall
from bidsqc.core.record import Record, Verdict
from bidsqc.core.settings import Gate, Settings
from bidsqc.io.files import write_text
from bidsqc.io.tables import read_table
from bidsqc.pipelines import all_suffixes
from bidsqc.reports.gate import Case, junit_xml, markdown_summary
from bidsqc.results.provenance import settings_provenance
from bidsqc.results.study import WHY_STALE, Study
from bidsqc.results.tables import reasons_text
from bidsqc.verdicts.selection import choose_runs

logger = logging.getLogger(__name__)

BLOCKING = {"exclude": ("exclude", "failed"), "review": ("review", "exclude", "failed")}
MAX_LOGGED = 20
OTHER_SETTINGS = "Its result is from other limits, models or templates. Fetch the scan, and run this again."
DEFAULT_FILE = Path("code", "bidsqc_acknowledged.tsv")


@dataclass(frozen=True)
class Acknowledgement:
    """A scan that a dataset's keepers know to be bad, and let through the gate."""

    reason: str
    sha256: str  # the file's checksum or its start; empty stands for any file of this name

    def covers(self, record: Record) -> bool:
        return (record.provenance.file_sha256 or "").startswith(self.sha256)


def apply_gate(
    study: Study, verdicts: Mapping[str, Verdict], settings: Settings, shortfalls: Sequence[Shortfall]
) -> bool:
    """Write the reports that were asked for. Return whether the dataset passes."""
    gate = settings.gate
    if not (gate.fail_on or gate.junit or gate.summary):
        return True
    path = gate.acknowledged or settings.bids_dir / DEFAULT_FILE
    present = gate.acknowledged or os.path.lexists(path)
    acknowledged = read_acknowledged(path, [record.name for record in study.records]) if present else {}
    selected = [record for record in study.records if record.name in study.selected]
    missed = _missed_for_their_names(study)
    cases = [
        case_of(each, verdicts[each.name], gate, acknowledged.get(each.name), each.name in missed)
        for each in selected
    ]
    if gate.by == "session":
        repeats = _good_repeats(study.records, verdicts, gate, shortfalls)
        cases = [
            replace(case, outcome="passed", reasons=f"{repeats[case.name]} is a good repeat; {case.reasons}")
            if case.outcome == "blocked" and case.name in repeats
            else case
            for case in cases
        ]
    if gate.needs_these_settings:
        behind = _from_other_settings(study, settings)
        cases = [
            replace(case, state="not current", reasons=OTHER_SETTINGS, outcome="blocked")
            if case.name in behind
            else case
            for case in cases
        ]
    return judge_cases([*cases, *_unchecked(study, selected, settings)], gate, study.notes)


def judge_cases(cases: Sequence[Case], gate: Gate, notes: Sequence[str] = ()) -> bool:
    """Write the gate's reports, and log what blocks. Return whether it is passed."""
    if gate.junit:
        write_text(gate.junit, junit_xml(cases))
    if gate.summary:
        write_text(gate.summary, markdown_summary(cases, notes))

    blocked = [case for case in cases if case.outcome == "blocked"]
    if gate.fail_on and blocked:
        for case in blocked[:MAX_LOGGED]:
            logger.error("%s (%s): %s", case.name, case.state, case.reasons)
        logger.error("%d of %d scans fail the quality gate.", len(blocked), len(cases))
    return not (gate.fail_on and blocked)


def _good_repeats(
    records: Sequence[Record], verdicts: Mapping[str, Verdict], gate: Gate, shortfalls: Sequence[Shortfall]
) -> dict[str, str]:
    """For each current scan whose session has enough runs of its kind that pass, the best of those."""
    short = {(each.session, each.kind) for each in shortfalls}
    found: dict[str, str] = {}
    for repeats in choose_runs(records, verdicts):
        good = [
            run
            for run in repeats.runs
            if all(case_of(each, verdicts[each.name], gate).outcome == "passed" for each in run)
        ]
        if len(good) >= repeats.needed and (repeats.session, repeats.kind) not in short:
            found |= {each.name: good[0][0].name for run in repeats.runs for each in run if not each.stale}
    return found


def _from_other_settings(study: Study, settings: Settings) -> set[str]:
    """Results that this run could not make again with its limits, models and template."""
    found = set()
    for pipeline, records in study.by_pipeline():
        asked = settings_provenance(pipeline, settings.measurement).settings
        current = (each for each in records if each.measured and not each.stale)
        found |= {each.name for each in current if each.provenance.settings != asked}
    return found


def _missed_for_their_names(study: Study) -> set[str]:
    """Misnamed files that are likely to be scans: by their suffix, or because their subject has no other."""
    suffixes = {suffix.casefold() for suffix in all_suffixes(study.profile)}
    measured = [record for record in study.records if record.measured]
    names, subjects = {each.name for each in measured}, {each.entities.get("sub") for each in measured}
    return {
        record.name
        for record in study.records
        if record.misnamed
        and scan_name(record.name) not in names  # a checksum or a backup beside a scan
        and (record.suffix.casefold() in suffixes or record.entities.get("sub") not in subjects)
    }


def _unchecked(study: Study, selected: Sequence[Record], settings: Settings) -> list[Case]:
    """What the gate was asked to judge and could not. None of it may pass."""
    causes = {}
    if not study.compared:
        causes["dataset"] = (
            f"{settings.bids_dir.name} holds no scans, so the results cannot be compared with it."
        )
    elif not any(record.measured or record.status == "failed" for record in selected):
        causes["dataset"] = "No selected scan was measured."
    judged = [
        each for each in selected if each.status != "skipped" or each.stale in ("unmeasured", "changed")
    ]
    for key, label in unmatched_labels(settings.selection, judged):
        causes[f"{key}-{label}"] = "No selected scan that bidsqc measures has this label."
    known = {suffix.casefold() for suffix in all_suffixes(study.profile)}
    for suffix in (each for each in settings.selection.suffixes if each.casefold() not in known):
        causes[suffix] = f"The {study.profile} profile measures no such contrast."
    return [Case(name, "selection", "not checked", cause, "blocked") for name, cause in causes.items()]


def case_of(
    record: Record, verdict: Verdict, gate: Gate, known: Acknowledgement | None = None, missed: bool = False
) -> Case:
    """One scan before the gate. `missed` is for a likely scan that was skipped for its name."""
    state: str = verdict.decision or record.status
    reasons = reasons_text(record, verdict)
    if record.stale and record.stale != "gone":  # nobody can have acknowledged what was not measured
        return Case(record.name, record.suffix, "not current", WHY_STALE[record.stale], "blocked")
    if missed:
        state = "misnamed"
    elif state not in BLOCKING[gate.fail_on or "exclude"]:
        return Case(record.name, record.suffix, state, reasons, "passed" if record.measured else "skipped")
    if known and known.covers(record):
        return Case(record.name, record.suffix, state, reasons, "acknowledged", known.reason)
    if known:
        reasons += "; it is not the file that was acknowledged"
    return Case(record.name, record.suffix, state, reasons, "blocked")


def read_acknowledged(path: Path, names: Sequence[str]) -> dict[str, Acknowledgement]:
    """By the one of these scans' `names` that each row stands for."""
    table, matcher = read_table(path, NAME_COLUMNS), ScanMatcher(names)
    cells = table.reindex(columns=["reason", "sha256"]).astype(object).fillna("")
    acknowledged = {}
    for (line, reason, checksum), given in zip(cells.itertuples(), scan_names(table, path), strict=True):
        if not re.fullmatch("[0-9a-f]*", checksum.lower()):
            raise DataError(f'{path}, line {line}: "{checksum[:70]}" is not a SHA-256 checksum or its start.')
        try:
            name = matcher.find(given)
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error}") from error
        if name is None:
            logger.warning("%s, line %d: %s matches no scan.", path.name, line, given)
        else:
            acknowledged[name] = Acknowledgement(reason, checksum.lower())
    return acknowledged
