"""Ctrl-C and SIGTERM as one exception, which a library cannot swallow for good."""

import contextlib
import signal
from collections.abc import Iterator

_received: list[int] = []


class Stopped(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        _received.append(number)
        raise Stopped(number)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in before.items():
            signal.signal(number, handler)


def raise_if_stopped() -> None:
    """Call this after code that catches everything, as Nipype does around each node."""
    if _received:
        raise Stopped(_received[0])
