"""The tests of one process that wait for a board. Each has it until that test is over."""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Line:
    def __init__(self, file: Path) -> None:
        """Through `file`, the run's other processes see that the board has work."""
        self._file = file
        self._threads: list[int] = []
        self._moved = threading.Condition()

    def __len__(self) -> int:
        return len(self._threads)

    @property
    def is_busy(self) -> bool:
        """Whether a test of any process is in line."""
        with self._file.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @property
    def is_my_turn(self) -> bool:
        """A thread that is not in line does not have to wait."""
        threads, me = list(self._threads), threading.get_ident()
        return me not in threads or threads[0] == me

    @contextmanager
    def joined(self) -> Iterator[None]:
        with self._file.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            self._threads.append(threading.get_ident())
            try:
                yield
            finally:
                with self._moved:
                    self._threads.remove(threading.get_ident())
                    self._moved.notify_all()

    def wait_for_my_turn(self) -> None:
        with self._moved:
            self._moved.wait_for(lambda: self.is_my_turn)
