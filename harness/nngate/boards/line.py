"""The tests of one process that wait for a board. Each has it until it ends, or steps aside."""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


class Line:
    def __init__(self, file: Path) -> None:
        """Through `file`, the run's other processes see that the board has work."""
        self._file = file
        self._threads: list[int] = []
        self._aside: set[int] = set()
        self._moved = threading.Condition()
        self._shown = ExitStack()  # Holds the file's lock while any test is here.

    def __len__(self) -> int:
        return len(self._threads) + len(self._aside)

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
        me = threading.get_ident()
        with self._moved:
            if not len(self):
                fcntl.flock(self._shown.enter_context(self._file.open("ab")), fcntl.LOCK_SH)
            self._threads.append(me)
        try:
            yield
        finally:
            with self._moved:
                self.step_aside()
                self._aside.discard(me)
                if not len(self):
                    self._shown.close()

    def step_aside(self) -> None:
        """Let the next test have the board. To use it again, this one goes to the line's end."""
        with self._moved:
            if (me := threading.get_ident()) in self._threads:
                self._aside.add(me)
                self._threads.remove(me)
                self._moved.notify_all()

    def wait_for_my_turn(self) -> None:
        with self._moved:
            if (me := threading.get_ident()) in self._aside:
                self._threads.append(me)
                self._aside.remove(me)
            self._moved.wait_for(lambda: self.is_my_turn)
