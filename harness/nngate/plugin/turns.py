"""Gives a timed test the machine and the boards to itself, under xdist."""

import fcntl
from collections.abc import Generator
from pathlib import Path

import pytest

from nngate.plugin.collect import is_timed


class Turns:
    """Each process holds a shared lock while it works, and one that times holds it alone."""

    def __init__(self, file: Path) -> None:
        self._file = file.open("ab")  # It stays open, so that this process's end is covered too.
        self._needed = False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._needed = any(map(is_timed, session.items))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._needed:
            return (yield)
        fcntl.flock(self._file, fcntl.LOCK_EX if is_timed(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_SH)
