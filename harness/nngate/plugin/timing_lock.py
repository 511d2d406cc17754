"""Gives a timed test exclusive use of the machine and the boards, under xdist."""

import fcntl
from collections.abc import Generator

import pytest

from nngate.plugin.collect import is_timed
from nngate.resources import Resources


class TimingLock:
    """A plugin that holds a file lock during each test: exclusive if timed, otherwise shared."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._file = (
            resources,
            (resources.scratch.shared / "timing.lock").open("ab"),
        )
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

    def pytest_unconfigure(self) -> None:
        """Clean up under the shared lock, so as not to disturb a timed test.

        Then release the lock, because this process stays alive until the run ends.
        """
        with self._file:
            fcntl.flock(self._file, fcntl.LOCK_SH)
            self._resources.close()
