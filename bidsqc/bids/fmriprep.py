"""Filters for fMRIPrep's --bids-filter-file that let through the chosen scans and no other.

A filter holds one pybids query for each contrast, and a query lists the values that each entity may have. So
it cannot ask for run 1 of one session and run 2 of the next without the other two. Such a choice is split.
"""

import functools
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

from bidsqc.core.record import Record

QUERIES = {"T1w": "t1w", "T2w": "t2w", "FLAIR": "flair", "bold": "bold"}  # fMRIPrep's names, by suffix
# pybids' names of the entities that these scans can have, by their keys.
ENTITIES = {
    "ses": "session",
    "task": "task",
    "acq": "acquisition",
    "ce": "ceagent",
    "rec": "reconstruction",
    "dir": "direction",
    "run": "run",
    "echo": "echo",
    "flip": "flip",
    "inv": "inv",
    "mt": "mt",
    "part": "part",
    "chunk": "chunk",
}
NOTHING = {"acquisition": "noUsableScan"}  # a label that no file has; pybids takes an empty list for "any"

Labels = tuple[str | int | None, ...]  # of one scan, for each of ENTITIES


@dataclass(frozen=True)
class FmriprepFilter:
    queries: dict[str, dict[str, Any]]  # the file's content
    scans: tuple[Record, ...]  # what it lets through


def fmriprep_filters(
    records: Sequence[Record], chosen: Set[str], session: str | None = None
) -> list[FmriprepFilter]:
    """For one subject's scans, or with `session` for one visit's. `chosen` holds names.

    The first filter has the most. Any others have the same anatomy, and the BOLD runs that did not fit.
    Structural scans that do not fit are in none; within one session they always fit.
    """
    parts = {}
    for suffix, query in QUERIES.items():
        own = [
            each for each in records if each.suffix == suffix and session in (None, each.entities.get("ses"))
        ]
        if own:
            fixed = {"datatype": own[0].datatype, "suffix": suffix} | (
                {"session": session} if session else {}
            )
            parts[query] = [(fixed | narrowed, scans) for narrowed, scans in _split(own, chosen)]
    first = {query: own[0] for query, own in parts.items()}
    filters = [first, *(first | {"bold": more} for more in parts.get("bold", [])[1:])]
    # A contrast that only other sessions have must not come in from them.
    absent = {
        QUERIES[each.suffix]: {"datatype": each.datatype, "suffix": each.suffix, "session": session}
        for each in records
        if each.suffix in QUERIES and QUERIES[each.suffix] not in parts
    }
    return [
        FmriprepFilter(
            {name: query for name, (query, _) in each.items()} | absent,
            tuple(scan for _, scans in each.values() for scan in scans),
        )
        for each in filters
    ]


def _split(records: Sequence[Record], chosen: Set[str]) -> list[tuple[dict[str, Any], list[Record]]]:
    """Queries for one contrast, each with the scans that it finds. Together they find the chosen once."""
    wanted = {_labels(each): each for each in records if each.name in chosen}
    others = frozenset(map(_labels, records)).difference(wanted)
    parts = [(query, [wanted[each] for each in taken]) for query, taken in _queries(tuple(wanted), others)]
    return parts or [(NOTHING, [])]


@functools.lru_cache(maxsize=1024)  # most subjects have the same scans
def _queries(
    wanted: Sequence[Labels], others: frozenset[Labels]
) -> list[tuple[dict[str, Any], list[Labels]]]:
    queries, left = [], list(wanted)
    while left:
        taken = _largest_clean_set(left, others)
        queries.append((_query(taken, others), taken))
        left, others = [each for each in left if each not in taken], others.union(taken)
    return queries


def _labels(record: Record) -> Labels:
    labels = {key: record.entities.get(key) for key in ENTITIES}
    run = labels["run"]  # pybids compares runs as numbers, and all else as text
    return tuple({**labels, "run": int(run) if run and run.isdecimal() else run}.values())


def _finds(allowed: Sequence[Set], labels: Labels) -> bool:
    return all(label in values for label, values in zip(labels, allowed, strict=True))


def _largest_clean_set(wanted: Sequence[Labels], others: Set[Labels]) -> list[Labels]:
    """As many of the wanted scans as one query can find without any of the others, chosen greedily."""
    # A run that is unwanted in another session rules that session out, so it comes last.
    clashes = Counter(each[1:] for each in others)
    allowed: list[set] = [set() for _ in ENTITIES]
    for labels in sorted(wanted, key=lambda each: clashes[each[1:]]):
        wider = [values | {label} for label, values in zip(labels, allowed, strict=True)]
        if not any(_finds(wider, each) for each in others):
            allowed = wider
    return [each for each in wanted if _finds(allowed, each)]


def _query(wanted: Sequence[Labels], others: Set[Labels]) -> dict[str, Any]:
    """It names only the entities that keep another scan out. None stands for a scan without the entity."""
    query = {}
    for index, name in enumerate(ENTITIES.values()):
        values = list(dict.fromkeys(each[index] for each in wanted))
        if any(each[index] not in values for each in others):
            query[name] = values if len(values) > 1 else values[0]
    return query
