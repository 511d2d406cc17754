"""Ends work that takes too long, wherever it is waiting."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from nngate.errors import UsageError


class OutOfTime(BaseException):
    """The time limit has run out. Like Ctrl-C, it is not caught by `except Exception`."""


def check_time_limit(seconds: float) -> None:
    if not 0 < seconds < 1e8:
        raise UsageError(f"the time limit must be above 0 seconds, not {seconds:g}")


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raise OutOfTime in the main thread, if it is still inside after so many seconds."""

    def ring(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
