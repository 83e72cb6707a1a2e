"""The files of a dataset: its images, well placed or not, and the files that each one inherits.

A pybids index would stop at one folder that cannot be opened, and takes half a minute for 10,000 subjects.
"""

# ruff: noqa: PTH116, PTH208 (in a large study, pathlib's objects cost more than the system calls)

import contextlib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bidsqc.bids.names import IMAGE_EXTENSION, datatypes, split_name
from bidsqc.core.errors import InputError

NOT_UTF8 = re.compile("[\udc80-\udcff]")
# What people type in place of "sub-": Sub-03, sub_04, subj05, Subject 6.
SUBJECT_PREFIX = re.compile(r"\s*sub(ject|j)?([\W_]+|(?=\d))", re.IGNORECASE)
SESSION_PREFIX = re.compile(r"ses(sion)?([\W_]+|(?=\d))", re.IGNORECASE)
NOT_SUBJECTS = ("code", "derivatives", "docs", "logs", "models", "phenotype", "sourcedata", "stimuli")


@dataclass
class Listing:
    """Paths relative to the dataset."""

    images: list[PurePosixPath] = field(default_factory=list)
    closed: list[PurePosixPath] = field(default_factory=list)  # folders that are unreadable or not fetched


def subject_labels(folder: Path) -> list[str]:
    """The labels of a dataset's sub-* folders, without `sub-`."""
    return [each.name[4:] for each in _entries(folder) if each.name.startswith("sub-") and not each.is_file()]


def subject_of(name: str) -> str:
    """The label that a folder or file at the top of a dataset stands for: 03 for sub-03 and for Sub_03."""
    if name.startswith("sub-") and not IMAGE_EXTENSION.search(name):
        return name[4:] or "unnamed"
    label = re.search(r"[^\W_]+", SUBJECT_PREFIX.sub("", name, count=1))
    return label[0] if label else "unnamed"


def list_images(bids_dir: Path, subjects: Collection[str], wanted_datatypes: Collection[str]) -> Listing:
    """The images of these subjects, or of all if none is given, wherever in their folders they lie.

    Folders such as Sub-03 or P04 that are meant as a subject's count too. Other datatypes are not entered.
    """
    listing, passed_over = Listing(), datatypes() - set(wanted_datatypes)

    def visit(relative: str, name: str, above: frozenset[int]) -> None:
        if name.startswith(".") or name in passed_over:
            return
        if IMAGE_EXTENSION.search(name):  # unopened, so that a link to unfetched content is listed too
            listing.images.append(_listed(relative))
        elif not name.endswith((".json", ".tsv")):
            try:
                inode = os.stat(f"{bids_dir}/{relative}").st_ino
                names = [] if inode in above else _names_in(bids_dir, relative)  # a link may lead back
            except NotADirectoryError:
                return
            except OSError:
                if _holds_scans(relative, wanted_datatypes):
                    listing.closed.append(_listed(relative))
                return
            for each in names:
                visit(f"{relative}/{each}", each, above | {inode})

    chosen = set(subjects)
    for entry in _entries(bids_dir):
        if (not chosen or subject_of(entry.name) in chosen) and _is_subject(entry):
            visit(entry.name, entry.name, frozenset())
    return listing


def dataset_of(image: Path) -> Path | None:
    """The dataset in which an image lies as sub-X[/ses-Y]/DATATYPE/sub-X_..., if it does."""
    folder = image.parent.parent
    if folder.name.startswith("ses-"):
        folder = folder.parent
    placed = image.parent.name in datatypes() and image.name.startswith(f"{folder.name}_")
    return folder.parent if placed and folder.name.startswith("sub-") else None


class Inheritance:
    """Finds the files that apply to an image under BIDS's inheritance principle. Folders are listed once."""

    def __init__(self, bids_dir: Path) -> None:
        self._depth = len(bids_dir.parts)
        self._names: dict[tuple[str, ...], list[str]] = {}

    def files(self, image: Path, entities: Mapping[str, str], ending: str) -> list[Path]:
        """Those with this suffix and extension, and no entity that the image lacks. The last one prevails."""
        found, parts = [], image.parts
        for depth in range(self._depth, len(parts)):
            for name in self._files_in(parts[:depth]):
                if name.endswith(ending) and name.rpartition("_")[2] == ending:
                    named, _ = split_name(name)
                    if len(named) == name.count("_") and named.items() <= entities.items():
                        found.append(Path(*parts[:depth], name))
        return found

    def beside(self, image: Path) -> list[str]:
        """The names of the files in the image's folder, those with the fewest entities first."""
        return self._files_in(image.parts[:-1])

    def _files_in(self, folder: tuple[str, ...]) -> list[str]:
        if folder not in self._names:
            try:
                names = [name for name in os.listdir(Path(*folder)) if "." in name[1:] and name[0] != "."]
            except OSError:  # loading the image will name the cause
                names = []
            self._names[folder] = sorted(names, key=lambda name: (name.count("_"), name))
        return self._names[folder]


def _listed(relative: str) -> PurePosixPath:
    """A name that is not UTF-8 gets replacement characters, and so counts as misnamed."""
    return PurePosixPath(NOT_UTF8.sub("\N{REPLACEMENT CHARACTER}", relative))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error


def _is_subject(entry: os.DirEntry[str]) -> bool:
    """Whether an entry at the top of a dataset is named like a subject's, or is laid out like one."""
    if SUBJECT_PREFIX.match(entry.name):
        return True
    if entry.name.casefold() in NOT_SUBJECTS:
        return False
    try:
        inside = os.listdir(entry.path)
    except OSError:
        return False
    return any(name.casefold() in datatypes() or SESSION_PREFIX.match(name) for name in inside)


def _holds_scans(folder: str, wanted_datatypes: Collection[str]) -> bool:
    """Whether a path is that of a subject's, a session's or a datatype's folder."""
    ends = "|".join(wanted_datatypes)
    return bool(re.fullmatch(rf"[^/.]+(/ses-[^/.]+)?(/({ends}))?", folder))


def _names_in(bids_dir: Path, folder: str) -> list[str]:
    names = os.listdir(f"{bids_dir}/{folder}")
    if not names and _is_submodule(bids_dir, PurePosixPath(folder)):
        raise FileNotFoundError(folder)
    return names


def _is_submodule(bids_dir: Path, folder: PurePosixPath) -> bool:
    """Git leaves an empty folder for a submodule, or a DataLad subdataset, that is not installed."""
    for parent in folder.parents:
        with contextlib.suppress(OSError):
            listed = (bids_dir / parent / ".gitmodules").read_text(errors="replace")
            if str(folder.relative_to(parent)) in re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', listed):
                return True
    return False
