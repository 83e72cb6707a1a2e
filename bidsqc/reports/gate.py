"""The quality gate's result as JUnit XML and as Markdown for a pull request."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

MAX_SUMMARY_ROWS = 50  # a comment on GitHub holds 65,536 characters
MAX_SUMMARY_CELL = 300
# An underscore inside a word is plain text, which keeps scan names searchable.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&!#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


@dataclass(frozen=True)
class Case:
    """One scan before the gate."""

    name: str
    suffix: str
    state: str  # the verdict, or else the status
    reasons: str
    outcome: Literal["passed", "blocked", "acknowledged", "skipped"]
    acknowledgement: str = ""


def junit_xml(cases: Sequence[Case]) -> str:
    suite = ElementTree.Element("testsuite", name="bidsqc", tests=str(len(cases)))
    kinds: Counter[str] = Counter()
    for case in cases:
        names = {"name": _printable(case.name), "classname": _printable(f"bidsqc.{case.suffix}")}
        element = ElementTree.SubElement(suite, "testcase", names)
        text = _printable(f"{case.state}: {case.reasons}")
        if case.outcome == "acknowledged":
            text = _printable(f"acknowledged ({case.acknowledgement or 'no reason given'}); {text}")
        kind = {"passed": "system-out", "blocked": "failure"}.get(case.outcome, "skipped")
        ElementTree.SubElement(
            element, kind, {} if case.outcome == "passed" else {"message": text}
        ).text = text
        kinds[kind] += 1
    suite.attrib.update(failures=str(kinds["failure"]), errors="0", skipped=str(kinds["skipped"]))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def markdown_summary(cases: Sequence[Case], notes: Sequence[str]) -> str:
    blocked = sum(case.outcome == "blocked" for case in cases)
    states = Counter(case.state for case in cases)
    headline = f"{blocked} of {len(cases)} scans fail" if blocked else "no scan fails"
    lines = [
        f"## bidsqc: {headline} the quality gate",
        "",
        ", ".join(f"{count} {state}" for state, count in sorted(states.items())),
        *(f"\n> {_markdown(note)}" for note in notes),
    ]
    notable = [case for case in cases if case.state != "accept"]
    notable.sort(key=lambda case: case.outcome != "blocked")
    if notable:
        lines += ["", "| scan | verdict | gate | reasons |", "|---|---|---|---|"]
    for case in notable[:MAX_SUMMARY_ROWS]:
        gate = ": ".join(filter(None, (case.outcome, case.acknowledgement)))
        lines.append(f"| {' | '.join(map(_markdown, (case.name, case.state, gate, case.reasons)))} |")
    if len(notable) > MAX_SUMMARY_ROWS:
        lines += ["", f"{len(notable) - MAX_SUMMARY_ROWS} more are listed in `qc.tsv`."]
    return "\n".join(lines) + "\n"


def _printable(text: str) -> str:
    """XML 1.0 cannot hold control characters, even escaped."""
    return "".join(each if each.isprintable() else " " for each in text)


def _markdown(text: str) -> str:
    short = text if len(text) <= MAX_SUMMARY_CELL else text[: MAX_SUMMARY_CELL - 1] + "…"
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", _printable(short))
