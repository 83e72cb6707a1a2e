"""A result as the operator reads it, as a line of JSON, as a page, and before the gate."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from bidsqc.bids.derivatives import page_path
from bidsqc.check.checking import Result
from bidsqc.core.errors import GATE_FAILED, DataError, NothingSelected
from bidsqc.core.findings import FLAGS
from bidsqc.core.record import Record, Verdict
from bidsqc.core.settings import Gate
from bidsqc.io.files import write_json
from bidsqc.pipelines import load_pipeline
from bidsqc.reports.gate import Case
from bidsqc.reports.rendering import release_pictures
from bidsqc.results.gate import case_of, judge_cases
from bidsqc.results.publishing import write_judged_page

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MOST_CAUSES = 3
COLOURS = {"accept": "green", "review": "yellow", "exclude": "red", None: "red"}
# What to do, by the verdict and by whether scanning again can cure the cause.
ACTIONS = {
    ("exclude", True): "repeat",
    ("review", True): "consider repeating",
    ("exclude", False): "do not use",
    ("review", False): "look into it",
}


def advice(record: Record, verdict: Verdict) -> str:
    """What to do and why, in a few words: "keep", or "repeat: head motion"."""
    if verdict.decision is None:
        return "not checked"
    if verdict.decision == "accept":
        return "keep"
    faults = [FLAGS[flag] for flag, finding in record.findings.items() if finding.grade != "mild"]
    causes = [flag.label for flag in faults[:MOST_CAUSES]] or [each.claim for each in verdict.grounds[:1]]
    curable = not faults or faults[0].rescan
    return f"{ACTIONS[verdict.decision, curable]}: {', '.join(causes)}"


def as_json(result: Result) -> dict[str, Any]:
    record, verdict = result.record, result.verdict
    return {
        "name": record.name,
        "verdict": verdict.decision,
        "quality": verdict.quality,
        "flags": list(record.flags),
        "reasons": list(verdict.reasons),
        "advice": advice(record, verdict),
        "status": record.status,
        "p_exclude": verdict.p_exclude,
        "suffix": record.suffix or None,
        "contrast_from": result.contrast_from,
        "path": result.path and str(result.path),
        "findings": {
            flag: {"grade": each.grade, "where_mm": each.where_mm, "message": each.message}
            for flag, each in record.findings.items()
        },
        "metrics": dict(sorted({**dict.fromkeys(record.missing), **record.values}.items())),
        "format_version": FORMAT_VERSION,
    }


class Reporter:
    """Prints each result as it comes, writes its files, and keeps what the exit code depends on."""

    def __init__(self, gate: Gate, out_dir: Path | None = None, in_json: bool = False) -> None:
        self._gate, self._out_dir, self._in_json = gate, out_dir, in_json
        self._cases: dict[str, Case] = {}  # by name, so that a series that grew replaces its first result

    def report(self, result: Result) -> None:
        record, verdict = result.record, result.verdict
        if record.status == "skipped":
            logger.info("%s is passed over. %s", _printable(record.name), record.message)
            return
        self._cases[record.name] = case_of(record, verdict, self._gate)
        if self._out_dir:  # first, so that whoever reads the line finds the page
            pipeline = load_pipeline(record.provenance.profile, record.datatype)
            write_judged_page(self._out_dir, record, verdict, result.panels, pipeline, alone=True)
            release_pictures()
            write_json(self._out_dir / f"{record.name}_qc.json", as_json(result) | {"path": None})
        line = Text(json.dumps(as_json(result), allow_nan=False)) if self._in_json else self._text(result)
        Console(soft_wrap=True).print(line)

    def write_gate_reports(self) -> None:
        """Bring the JUnit and Markdown files up to date with the results so far."""
        judge_cases(list(self._cases.values()), dataclasses.replace(self._gate, fail_on=None))

    def exit_code(self, unreadable: int) -> int:
        """Apply the gate. It passes neither without results nor beside `unreadable` files and folders."""
        if not (cases := list(self._cases.values())):
            raise NothingSelected("Nothing was checked: there was no scan that this profile measures.")
        if unreadable:
            cause = f"{unreadable} files or folders are damaged or cannot be opened, and may hold a scan."
            cases.append(Case("unreadable", "selection", "not checked", cause, "blocked"))
        if not judge_cases(cases, self._gate):
            return GATE_FAILED
        return DataError.exit_code if any(case.state == "failed" for case in cases) else 0

    def _text(self, result: Result) -> Text:
        record, verdict = result.record, result.verdict
        guessed = " (assumed)" if result.contrast_from == "default" else ""
        facts = [record.suffix + guessed, verdict.decision or record.status]
        facts += [] if verdict.quality is None else [f"quality {verdict.quality:.1f} of 4"]
        details = [each.message for each in record.findings.values() if each.grade != "mild"]
        if verdict.decision != "accept":
            details += [str(each) for each in verdict.grounds if not each.flag][:MOST_CAUSES]
        if mild := [FLAGS[flag].label for flag, each in record.findings.items() if each.grade == "mild"]:
            details.append(f"Also noted: {', '.join(mild)}.")
        if self._out_dir:
            details.append(f"Page: {self._out_dir / page_path(record)}")
        return Text.assemble(
            f"{_printable(record.name)}  ",
            (advice(record, verdict), f"bold {COLOURS[verdict.decision]}"),
            f"  ({', '.join(filter(None, facts))})",
            *(f"\n    {_printable(line[:1].upper() + line[1:])}" for line in details),
        )


def _printable(text: str) -> str:
    """A file's name may hold characters that a terminal would obey."""
    return "".join(each if each.isprintable() else "?" for each in text)
