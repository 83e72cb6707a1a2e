"""Which scans the user's options and filter file select."""

import functools
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from bidsqc.bids.names import bids_suffixes, entity_keys, join_name, pybids_config
from bidsqc.core.errors import InputError, UsageError
from bidsqc.core.settings import Selection

REGEX_SEARCH = "regex_search"


class Named(Protocol):
    """A Scan or a Record."""

    @property
    def entities(self) -> Mapping[str, str]: ...
    @property
    def suffix(self) -> str: ...
    @property
    def datatype(self) -> str: ...


T = TypeVar("T")
N = TypeVar("N", bound=Named)


def select(selection: Selection, items: Sequence[N]) -> list[N]:
    """The scans or records that pass the options and the filter file, in their order."""
    kept = [item for item in items if _passes_options(selection, item.entities, item.suffix)]
    for suffix, query in selection.filters.items():
        asked = [index for index, item in enumerate(kept) if item.suffix.lower() == suffix]
        answers = dict(zip(asked, _ask_pybids(query, [kept[index] for index in asked]), strict=True))
        kept = [item for index, item in enumerate(kept) if answers.get(index, True)]
    return kept


def unmatched_labels(selection: Selection, items: Sequence[Named]) -> list[tuple[str, str]]:
    """The subjects, sessions, tasks and runs that were asked for, and that none of these scans has."""
    asked = {"sub": selection.subjects, "ses": selection.sessions, "task": selection.tasks}
    present = {pair for each in items for pair in each.entities.items()}
    runs = {label.lstrip("0") for key, label in present if key == "run"}
    return [
        *((key, label) for key, labels in asked.items() for label in labels if (key, label) not in present),
        *(("run", label) for label in selection.runs if label.lstrip("0") not in runs),
    ]


def shard_of(items: Sequence[T], shard: tuple[int, int] | None) -> list[T]:
    """The I-th of N equal parts, from 1; all items without a shard."""
    index, count = shard or (1, 1)
    return list(items[len(items) * (index - 1) // count : len(items) * index // count])


def read_filter_file(path: Path) -> dict[str, dict[str, Any]]:
    """A pybids query for each suffix, in lower case, as in MRIQC: {"t1w": {"run": [1, 2], "acq": null}}."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the filter file {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The filter file {path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise UsageError(f'The filter file {path} must hold an object such as {{"t1w": {{"run": 1}}}}.')
    known = {suffix.lower() for suffix in bids_suffixes()}
    for suffix, query in content.items():
        if suffix.lower() not in known or not isinstance(query, dict):
            raise UsageError(
                f"Unknown key {suffix!r} in the filter file: use a BIDS suffix such as t1w, with an object."
            )
    return {suffix.lower(): _checked(query) for suffix, query in content.items()}


def _checked(query: Mapping[str, Any]) -> dict[str, Any]:
    """The query with entities by their keys, and each value as a list of labels."""
    keys = entity_keys() | {key: key for key in (*entity_keys().values(), "datatype", "suffix")}
    checked: dict[str, Any] = {}
    for name, value in query.items():
        if name == REGEX_SEARCH and isinstance(value, bool):
            checked[name] = value
            continue
        if name.lower() not in keys:
            raise UsageError(f"Unknown key {name!r} in the filter file: it is not a BIDS entity.")
        key, labels = keys[name.lower()], value if isinstance(value, list) else [value]
        if not labels or not all(label is None or type(label) in (str, int) for label in labels):
            raise UsageError(f'The filter for {name!r} must be a label, a list of labels, "*" or null.')
        checked[key] = [None if label is None else str(label).removeprefix(f"{key}-") for label in labels]
        try:
            for label in checked[key] if query.get(REGEX_SEARCH) else ():
                re.compile("" if label in _wildcards() else label)
        except re.error as error:
            raise UsageError(f"The filter for {name!r} is not a regular expression: {error}.") from error
    return checked


def _ask_pybids(query: Mapping[str, Any], items: Sequence[Named]) -> list[bool]:
    """Whether each item answers the query.

    pybids queries only files that it has indexed, and a record's image may be gone or unreadable. So it
    indexes an empty file for each distinct name, cut down to the entities that the query asks about.
    """
    from bids.layout import BIDSLayout, BIDSLayoutIndexer

    def name_of(item: Named) -> str:
        asked = {key: label for key, label in item.entities.items() if key in query}
        return f"{item.datatype}/{join_name(asked, item.suffix)}.nii"

    names = [name_of(item) for item in items]
    labels = {
        key: [_wildcards().get(label, label) for label in value]
        for key, value in query.items()
        if key != REGEX_SEARCH
    }
    by_regex = query.get(REGEX_SEARCH, False)
    with tempfile.TemporaryDirectory(prefix="bidsqc-") as folder:
        files = {name: Path(folder, str(index), name) for index, name in enumerate(set(names))}
        for file in files.values():
            file.parent.mkdir(parents=True)
            file.touch()
        config, indexer = pybids_config(numbered=not by_regex), BIDSLayoutIndexer(index_metadata=False)
        layout = BIDSLayout(folder, validate=False, config=[config], indexer=indexer)
        found = set(layout.get("file", regex_search=by_regex, invalid_filters="allow", **labels))
    return [str(files[name]) in found for name in names]


@functools.cache
def _wildcards() -> dict[str | None, Any]:
    """What stands in a filter file for "any label", "no such entity" and "either", as fMRIPrep reads it."""
    from bids.layout import Query

    spelled_out: dict[str | None, Any] = {
        text: query for query in Query for text in (repr(query), str(query))
    }
    return {"*": Query.ANY, None: Query.NONE, **spelled_out}


def _passes_options(selection: Selection, entities: Mapping[str, str], suffix: str) -> bool:
    def among(label: str | None, wanted: Sequence[str]) -> bool:
        return not wanted or label in wanted

    run = entities.get("run")
    return (
        among(suffix.lower(), [each.lower() for each in selection.suffixes])
        and among(entities.get("sub"), selection.subjects)
        and among(entities.get("ses"), selection.sessions)
        and among(run and run.lstrip("0"), [each.lstrip("0") for each in selection.runs])
        # As in MRIQC, a task narrows the runs that have one, and leaves the structural scans.
        and ("task" not in entities or among(entities["task"], selection.tasks))
    )
