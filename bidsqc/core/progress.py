"""Progress: a bar with the time left on a terminal, plain lines in a log."""

import contextlib
import logging
import sys
import time
from typing import Self

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10
tqdm.monitor_interval = 0  # no thread, so that workers can be forked


class Progress:
    def __init__(self, total: int, label: str) -> None:
        self.total, self.label, self.done = total, label, 0
        self._started = self._last_line = time.monotonic()
        self._bar: tqdm | None = None
        self._open = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._bar = self._open.enter_context(tqdm(total=self.total, desc=self.label, unit=""))
            self._open.enter_context(logging_redirect_tqdm([logging.getLogger("bidsqc")]))
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def advance(self, note: str = "") -> None:
        """Count one step. A log gets every step that has a note, and the others now and then."""
        self.done += 1
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update()
        elif note or self.done == self.total or now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = tqdm.format_interval((now - self._started) / self.done * max(self.total - self.done, 0))
            line = f"{self.label} {self.done}/{self.total}, {left} left"
            logger.info("%s", f"{line}: {note}" if note else line)
