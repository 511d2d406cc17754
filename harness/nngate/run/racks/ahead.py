"""Works on the next tests while a board runs one, and on all members of a pool at once."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import groupby

from nngate.cases.planned import Test
from nngate.config.targets import Target
from nngate.processes import baton
from nngate.resources.boards import Boards
from nngate.results import Result

_FOR_EACH_BOARD = 2  # One test runs, and the next is made ready.


class Ahead:
    """Results are asked for in the order of `tests`. None stands for other work in between."""

    def __init__(
        self, verify: Callable[[Test], Result], boards: Boards, tests: Iterable[Test | None]
    ) -> None:
        self._verify, self._boards = verify, boards
        self._coming: dict[str, Future[Result]] = {}
        # The tests that follow each other on one target, by the id of the first.
        groups = (list(filter(None, group)) for board, group in groupby(tests, _board_of) if board)
        self._rows = {row[0].id: row for row in groups if len(row) > 1}

    def result(self, test: Test) -> Result:
        if row := self._rows.pop(test.id, None):
            self._start(row)
        if test.id in self._coming:
            return self._coming.pop(test.id).result()
        return self._verify(test)

    def _start(self, row: Sequence[Test]) -> None:
        work = [(test, self._coming.setdefault(test.id, Future())) for test in row]
        board, queue = _board_of(row[0]), iter(work)
        for _ in range(_FOR_EACH_BOARD * max(1, len(board.members) if board else 0)):
            threading.Thread(target=self._work_on, args=[queue], daemon=True).start()

    def _work_on(self, queue: Iterator[tuple[Test, Future[Result]]]) -> None:
        with baton.held():
            for test, coming in queue:
                if self._boards.is_closing:
                    return
                try:
                    coming.set_result(self._verify(test))
                except BaseException as error:
                    coming.set_exception(error)


def _board_of(test: Test | None) -> Target | None:
    """None for a test that must have the host or the board to itself."""
    return None if test is None or test.timed or test.case.checks_a_board else test.cell.board
