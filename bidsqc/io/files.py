"""Writing files so that a reader, or a kill at any moment, meets the old one or the new one whole."""

import contextlib
import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from bidsqc.core.errors import OutputError

PARTIAL_SUFFIX = ".bidsqc-partial"
STAGING_SUFFIX = ".bidsqc-staging"
WRITE_ATTEMPTS = 5
UNFETCHED = (b"/annex/objects/", b"version https://git-lfs")  # how pointer files start


def write_bytes(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for attempts_left in reversed(range(WRITE_ATTEMPTS)):
            try:
                return _write_by_rename(path, content)
            except OSError as error:
                # Another job's sweep may have taken the partial file from under this one.
                if error.errno not in (errno.ENOENT, errno.ESTALE) or not attempts_left:
                    raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from error


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path) -> str:
    """A digest that changes whenever the file is written, even if its time is set back."""
    status = path.stat()
    facts = (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def sweep_partial_files(folders: Iterable[Path]) -> None:
    """Remove what killed runs left half-written."""
    for folder in folders:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):  # noqa: PTH208 (glob is slow for thousands of folders)
                if name.startswith(".") and name.endswith(PARTIAL_SUFFIX):
                    with contextlib.suppress(OSError):
                        (folder / name).unlink()


def _write_by_rename(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_files(paths: Iterable[Path]) -> None:
    try:
        for path in paths:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot replace {error.filename}: {error.strerror}.") from error


def remove_with_empty_folders(root: Path, paths: Collection[Path]) -> None:
    """Remove files in their order, and then the folders below `root` that this has left empty."""
    remove_files(paths)
    for folder in sorted(
        {each for path in paths for each in path.relative_to(root).parents[:-1]}, reverse=True
    ):
        with contextlib.suppress(OSError):  # it is not empty
            (root / folder).rmdir()


@contextlib.contextmanager
def replacing_folder(folder: Path, owned: Collection[str]) -> Iterator[Path]:
    """Give an empty folder to write into, whose files then replace all the `owned` names in `folder`.

    If anything fails, the old files stay. Old and new ones never lie side by side, and other files are left
    alone. All happens inside `folder`, which may be a mount point. A kill during the few renames at the end
    leaves the old files in a hidden folder, from which the next call puts them back.
    """
    work = folder / f".{secrets.token_hex(8)}{STAGING_SUFFIX}"
    try:
        for abandoned in list(folder.glob(f".*{STAGING_SUFFIX}")):
            _roll_back(abandoned, owned)
        try:
            (work / "new").mkdir(parents=True)
            (work / "leaving").mkdir()
            yield work / "new"
            written = sorted((work / "new").iterdir())
            assert {path.name for path in written} <= set(owned), "a file was written that is not owned"
            # The name of the old files' folder records how far this has come.
            for name in owned:
                if os.path.lexists(folder / name):
                    (folder / name).rename(work / "leaving" / name)
            (work / "leaving").rename(work / "left")
            for path in written:
                path.rename(folder / path.name)
            (work / "left").rename(work / "replaced")
        finally:
            _roll_back(work, owned)
    except OSError as error:
        raise OutputError(f"Cannot write in {folder}: {error.strerror}.") from error


def _roll_back(work: Path, owned: Collection[str]) -> None:
    """Undo a `replacing_folder` that did not finish, and remove its working folder in any case."""
    folder = work.parent
    if (work / "left").exists():
        for name in owned:
            if os.path.lexists(folder / name):
                (folder / name).rename(work / "new" / name)
        (work / "left").rename(work / "leaving")
    for path in list((work / "leaving").glob("*")):
        path.rename(folder / path.name)
    shutil.rmtree(work, ignore_errors=True)
