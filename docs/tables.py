"""Write the reference pages' tables from the code's declarations: `make reference`.

They are written into the pages themselves, so that those read well without the built site.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from bidsqc.cli.main import COMMANDS, build_parser
from bidsqc.core.findings import FLAGS
from bidsqc.core.metric import Metric
from bidsqc.pipelines import load_pipeline

PAGES = sorted((Path(__file__).parent / "reference").glob("*.md"))
GENERATED = re.compile(r"(<!-- make reference: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def refreshed(page: str) -> str:
    """The page's text with today's tables."""
    makers = {"flags": _flags, "grades": _grades, "metrics": _metrics, "options": _options}

    def filled(match: re.Match) -> str:
        name, *arguments = match[2].split()
        return f"{match[1]}\n{makers[name](*arguments)}\n\n{match[3]}"

    return GENERATED.sub(filled, page)


def _flags() -> str:
    rows = (
        (f"`{name}`", f"{flag.meaning[0].upper()}{flag.meaning[1:]}.", flag.advice)
        for name, flag in sorted(FLAGS.items())
    )
    return _table(("flag", "what was found", "what to do"), rows)


def _grades(profile: str, datatype: str) -> str:
    rows = []
    for metric in load_pipeline(profile, datatype).metrics:
        if (grading := metric.grading) and grading.reachable and not FLAGS[grading.flag].processing:
            starts = [f"{each:g}" for each in (grading.mild, grading.moderate, grading.severe)]
            starts = [*starts[: grading.reachable], "never", "never"][:3]
            rows.append((f"`{grading.flag}`", f"`{metric.name}`", metric.unit, *starts))
    return _table(("flag", "metric", "unit", "mild", "moderate", "severe"), sorted(rows))


def _metrics(profile: str, datatype: str) -> str:
    families: dict[str, list[Metric]] = defaultdict(list)
    for metric in load_pipeline(profile, datatype).metrics:
        families[metric.family].append(metric)
    header = ("metric", "meaning", "unit", "better", "source")
    return "\n\n".join(f"### {name}\n\n{_table(header, map(_row, own))}" for name, own in families.items())


def _row(metric: Metric) -> tuple[str, ...]:
    name = f"`{metric.name}`" + ("" if metric.comparable else " †")
    meaning = f"{metric.meaning.rstrip('.')}. {metric.note}".strip()
    return name, meaning, metric.unit, metric.better or "", metric.source


def _options() -> str:
    sections = []
    for parser in map(build_parser, (None, *COMMANDS)):
        shown = [each for each in parser._actions if each.help != argparse.SUPPRESS]
        rows = [_option(each) for each in shown if each.dest not in ("help", "version")]
        sections.append(
            f"## {parser.prog}\n\n{parser.description}\n\n{_table(('argument', 'meaning'), rows)}"
        )
    return "\n\n".join(sections)


def _option(action: argparse.Action) -> tuple[str, str]:
    value = action.metavar or "|".join(map(str, action.choices or ())) or action.dest.upper()
    value = value if isinstance(value, str) else " ".join(value)
    value = "" if action.nargs == 0 else f"{value}{'...' * (action.nargs in ('+', '*'))}"
    name = next((each for each in action.option_strings if each.startswith("--")), "")
    return f"`{f'{name} {value}'.strip()}`", (action.help or "") % vars(action)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "/") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text()))
