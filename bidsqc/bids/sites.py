"""What participants.tsv and sessions.tsv say of each scan: its site, or any other column."""

import functools
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from bidsqc.bids.layout import subject_labels
from bidsqc.core.errors import DataError, InputError
from bidsqc.core.scan import Scan
from bidsqc.io.tables import column_name, read_cells

logger = logging.getLogger(__name__)

SUBJECT_COLUMNS = ("participant_id", "subject_id", "sub", "subject", "participant", "sub_id")
SITE_COLUMNS = ("site", "site_id", "site_name", "scan_site", "acquisition_site")
SESSION_COLUMNS = ("session_id", "session", "ses", "ses_id")
NOT_KNOWN = re.compile(r"#?n/?a|nan|null|[-.?]", re.IGNORECASE)  # "none" may be a group, as of medication

Visit = tuple[str, str | None]  # a subject's label, and a session's or None for all of them


class Cell(NamedTuple):
    """What a table says of a visit, and where it says so."""

    text: str
    path: Path
    line: int


def scan_sites(bids_dir: Path, scans: Sequence[Scan]) -> dict[str, str]:
    """The site by scan name, where a table gives one."""
    sites = {name: cell.text for name, cell in scan_cells(bids_dir, scans, SITE_COLUMNS).items()}
    unlisted = {scan.entities["sub"] for scan in scans if scan.name not in sites and not scan.skip}
    if sites and unlisted:
        logger.warning("The dataset's tables give no site for sub-%s.", some_of(sorted(unlisted), ", sub-"))
    return sites


def scan_cells(bids_dir: Path, scans: Sequence[Scan], columns: Sequence[str]) -> dict[str, Cell]:
    """By scan name, the cell in the first of these columns. A session's goes before its participant's.

    Sessions' cells stand in sub-X/sub-X_sessions.tsv, or with a session_id in sessions.tsv or
    participants.tsv at the top of the dataset.
    """
    labels = set(subject_labels(bids_dir)) | {scan.entities["sub"] for scan in scans}
    listed: dict[Visit, Cell] = {}
    for path in tables_in(bids_dir, ("participants.tsv", "sessions.tsv"), columns):
        listed |= _read_visits(path, columns, labels)
    for subject in sorted({scan.entities["sub"] for scan in scans if "ses" in scan.entities}):
        names = (f"sub-{subject}_sessions.tsv", "sessions.tsv")
        for path in tables_in(bids_dir / f"sub-{subject}", names, columns):
            listed |= _read_visits(path, columns, {subject}, subject)

    sessions: dict[str, list[str]] = defaultdict(list)
    for subject, session in listed:
        sessions[subject] += [session] if session else []
    matchers = functools.cache(lambda subject: LabelMatcher(sessions[subject]))
    cells = {}
    for scan in scans:
        subject, session = scan.entities["sub"], scan.entities.get("ses")
        matches = matchers(subject).find(session) if session else sessions[subject]
        found = list({(cell := listed[subject, each]).text: cell for each in matches}.values())
        if session and len(found) > 1:
            raise DataError(
                f"The {columns[0]} of {scan.name} could be that of ses-{' or ses-'.join(matches)}."
            )
        if own := found[0] if len(found) == 1 else listed.get((subject, None)):
            cells[scan.name] = own
    return cells


def read_sites_of(folder: Path, subjects: Iterable[str]) -> dict[str, str]:
    """The sites in the folder's participants.tsv, with labels spelled as in `subjects` where they match."""
    known = set(subjects)
    sites: dict[str, str] = {}
    for path in tables_in(folder, ["participants.tsv"], SITE_COLUMNS):
        visits = _read_visits(path, SITE_COLUMNS, known, by_session=False)
        sites |= {subject: cell.text for (subject, _), cell in visits.items()}
    if sites and (unlisted := sorted(known - set(sites))):
        logger.warning("participants.tsv gives no site for sub-%s.", some_of(unlisted, ", sub-"))
    return sites


def _read_visits(
    path: Path,
    columns: Sequence[str],
    subjects: Set[str],
    owner: str | None = None,
    *,
    by_session: bool = True,
) -> dict[Visit, Cell]:
    """One column of one table. `owner` is the subject in whose folder it lies; its rows need no name."""
    keys, what = SESSION_COLUMNS if owner else SUBJECT_COLUMNS, columns[0]
    table = dict(read_cells(path, keys, SUBJECT_COLUMNS, SESSION_COLUMNS if by_session else (), columns))
    labels = [owner or without_prefix(label) for label, _, _ in table.values()]
    sessions = [re.sub(r"(?i)^ses-", "", session) for _, session, _ in table.values()]
    texts = spell_alike(text for _, _, text in table.values())
    matcher, exact = LabelMatcher(subjects), set(zip(labels, sessions, strict=True))
    visits: dict[Visit, Cell] = {}
    for line, label, session, text in zip(table, labels, sessions, texts, strict=True):
        if not text or NOT_KNOWN.fullmatch(text):
            continue
        if not label or (owner and not session):
            lacking = "session_id" if label else "participant_id"
            raise DataError(f'{path}, line {line}: the {what} "{text}" has no {lacking}.')
        # A subject who has a row under the exact label is not claimed by a looser one.
        matches = [each for each in matcher.find(label) if (each, session) not in exact] or [label]
        if len(matches) > 1:
            raise DataError(f'{path}, line {line}: "{label}" could be sub-{" or sub-".join(matches)}.')
        earlier = visits.setdefault((matches[0], session or None), Cell(text, path, line)).text
        if earlier != text:
            who = f"sub-{label} ses-{session}" if session else f"sub-{label}"
            raise DataError(f"{path}, line {line}: the {what} of {who} is both {earlier} and {text}.")
    return visits


class LabelMatcher:
    """Finds a label that lost its letter case or, in a spreadsheet, its leading zeros."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._exact = set(labels)
        self._loose = defaultdict(list)
        for label in sorted(self._exact):
            self._loose[loose_label(label)].append(label)

    def find(self, label: str) -> list[str]:
        return [label] if label in self._exact else self._loose.get(loose_label(label), [])


def without_prefix(label: str) -> str:
    """The label without `sub-`, in any letter case."""
    return re.sub(r"^sub-", "", label, flags=re.IGNORECASE)


def loose_label(label: str) -> str:
    """What is left of a label after a spreadsheet: no prefix, letter case, leading zeros or final .0."""
    whole = re.sub(r"^(\d+)[.,]0$", r"\1", without_prefix(label))
    return re.sub(r"(?<![^-])0+(?=\d)", "", whole.casefold())


def spell_alike(names: Iterable[str]) -> list[str]:
    """Names that differ only in letter case, spacing or a last full stop, in their commonest spelling."""
    names = list(names)
    usual: dict[str, str] = {}
    spelled = {}
    for name, _ in Counter(names).most_common():
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        spelled[name] = usual.setdefault(key, name)
    return [spelled[name] for name in names]


def some_of(names: Iterable[str], separator: str = ", ", most: int = 10) -> str:
    """The first few names for a message, and how many more there are."""
    names = list(names)
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def tables_in(folder: Path, names: Iterable[str], columns: Sequence[str]) -> list[Path]:
    """The folder's tables of these names, in any letter case, that mention one of these columns.

    One that does not is none of our business, however broken.
    """
    try:
        present = {name.casefold(): name for name in sorted(os.listdir(folder), reverse=True)}  # noqa: PTH208
    except OSError:  # the scans in such a folder fail by name
        return []
    tables = []
    for path in (folder / present[name] for name in map(str.casefold, names) if name in present):
        try:
            with path.open("rb") as file:
                start = file.read(2**16).replace(b"\0", b"").decode(errors="ignore")
        except FileNotFoundError:
            logger.warning("%s is a link to nothing, so any %s in it is unknown. Fetch it.", path, columns[0])
            continue
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        if re.search(f"(?<![a-z])({'|'.join(map(re.escape, columns))})", column_name(start)):
            tables.append(path)
    return tables
