"""Reading a scan's page back: the stamp in its head, and the parts that are replaced or served alone."""

import re
from dataclasses import dataclass
from pathlib import Path

from bidsqc.core.errors import DataError, InputError

PAGE_FORMAT = 1
HEAD_BYTES = 512
STAMP = re.compile(rf'<meta name="bidsqc-scan" content="{PAGE_FORMAT} ([\w-]+) ([\w-]+) (\w+) ([\w-]+)">')


@dataclass(frozen=True)
class Stamp:
    """What the page's verdict part says, short enough to be read for every scan of a study."""

    decision: str  # "-" for none
    machine_decision: str
    digest: str
    voxel_sha256: str  # "-" for none

    def __str__(self) -> str:
        content = f"{PAGE_FORMAT} {self.decision} {self.machine_decision} {self.digest} {self.voxel_sha256}"
        return f'<meta name="bidsqc-scan" content="{content}">'


def read_stamp(path: Path) -> Stamp | None:
    """None for a file that is not a scan's page."""
    found = STAMP.search(read_page(path, HEAD_BYTES))
    return Stamp(*found.groups()) if found else None


def read_page(path: Path, size: int = -1) -> str:
    try:
        with path.open("rb") as file:
            return file.read(size).decode(errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def split_at(page: str, part: str) -> tuple[str, str, str]:
    """The text before the part, the part, and the rest. Users' text is escaped, so it forges no mark."""
    before, opening, rest = page.partition(f"<!--{part}-->")
    content, closing, after = rest.partition(f"<!--/{part}-->")
    if not closing:
        raise DataError("The page is damaged. Delete it and run the participant level again.")
    return before + opening, content, closing + after
