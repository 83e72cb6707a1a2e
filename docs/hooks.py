"""Fills the reference pages from the code's own declarations when the site is built."""

import re
from collections import defaultdict
from collections.abc import Iterable

from bidsqc.cli.main import COMMANDS, build_parser
from bidsqc.core.flags import FLAGS
from bidsqc.dataset.metadata import ACQUISITION_FIELDS
from bidsqc.workflows.profiles import load_profile


def on_page_markdown(markdown: str, **_: object) -> str:
    parts = {
        "commands": _commands,
        "flags": _flags,
        "acquisition fields": lambda: ", ".join(f"`{name}`" for name in ACQUISITION_FIELDS) + ".",
        "metrics: adult": lambda: _metrics("adult"),
        "metrics: fetal": lambda: _metrics("fetal"),
    }
    return re.sub(r"^<!-- (.+) -->$", lambda match: parts[match[1]](), markdown, flags=re.MULTILINE)


def _commands() -> str:
    parsers = [build_parser(name) for name in (None, *COMMANDS)]
    return "\n".join(f"## {each.prog}\n\n```text\n{each.format_help()}```\n" for each in parsers)


def _flags() -> str:
    rows = [
        (f"`{flag.name}`", flag.meaning, "no" if flag.doubtful else "yes", flag.advice)
        for flag in FLAGS.values()
    ]
    return _table(("flag", "meaning", "can be accepted", "what to do"), rows)


def _metrics(profile: str) -> str:
    families = defaultdict(list)
    for metric in load_profile(profile).metrics:
        name = f"`{metric.name}`" + ("" if metric.comparable else " †")
        meaning = f"{metric.meaning} {metric.note}"
        families[metric.family].append((name, meaning, metric.unit, metric.better or "", metric.source))
    header = ("metric", "meaning", "unit", "better", "source")
    return "\n\n".join(f"### {family}\n\n{_table(header, rows)}" for family, rows in families.items())


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (header, ("---",) * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
