"""Runs a test on a pool: on any member, on another if that fails, and on two to place the blame."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from nngate.boards.board import Board
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.errors import Lost, one_line
from nngate.judge.verdict import unexpected
from nngate.processes.process import clock
from nngate.results import Result, Signature, Stage, Status, Verdict
from nngate.run.executor import Executor
from nngate.run.racks import likeness
from nngate.runners.board import DIED

_ON_THE_BOARD = (Stage.LOAD, Stage.RUN, Stage.COMPARE)
# If a failure is as likely on either member, ten in a row fall on one of them once in 1,000 times.
_ENOUGH_FAILURES, _ENOUGH_IF_SLOW, _MOST_SECONDS = 10, 3, 600
_MOST_ROUNDS, _CALM_ROUNDS = 60, 12


class Dispatcher:
    def __init__(self, executor: Executor, verify: Callable[[Test, bool], Result]) -> None:
        """`verify` takes a test on one member, and whether to make just one fresh attempt."""
        self._executor, self._verify = executor, verify
        self._alike: set[tuple[Cell, Board]] = set()

    def result(self, test: Test) -> Result:
        """Raises Lost if no member is left."""
        assert test.cell.board
        pool, tried = self._executor.boards.pool(test.cell.board), dict[Board, Result]()
        while True:
            try:
                board = pool.free_member(tried, first=test.timed)
            except Lost:
                if not tried:
                    raise
                return list(tried.values())[-1]
            result = tried[board] = self._on(board, test)
            if result.status is not Status.LOST:
                return self._with_blame(test, board, result) if _is_in_doubt(result) else result
            if (
                not (board.why_out_of_use or result.stage in (Stage.LOAD, Stage.RUN))
                or result.timing
            ):
                return result
            if len(killed := [b.name for b, each in tried.items() if each.signature == DIED]) > 1:
                return _takes_boards_down(result, killed)

    def _on(self, board: Board, test: Test, once: bool = False) -> Result:
        with board.line.joined():
            self._check_alike(test.cell, board)
            own = replace(test, cell=likeness.on_member(test.cell, board))
            result = replace(self._verify(own, once), board=board.name)
        if words := likeness.difference_once_loaded(self._executor, test.cell, board, result):
            why = board.retire(f"it is not like the others: {words}")
            return replace(result, status=Status.LOST, verdict=Verdict.UNTESTED, detail=why)
        return result

    def _check_alike(self, cell: Cell, board: Board) -> None:
        """For a member that was not there when the run began."""
        if (cell, board) not in self._alike:
            self._alike.add((cell, board))
            with suppress(Lost):  # The test reports that.
                if words := likeness.difference(self._executor, cell, board):
                    board.retire(f"it is not like the others: {words}")

    def _with_blame(self, test: Test, board: Board, failed: Result) -> Result:
        assert test.cell.board
        pool, unfit = self._executor.boards.pool(test.cell.board), [board]
        while pool.has_other_than(unfit):
            try:
                other = pool.free_member(unfit)
            except Lost:
                break
            theirs = self._on(other, test, once=True)
            if theirs.verdict is not Verdict.UNTESTED:
                return self._weighed(test, (board, failed), (other, theirs))
            unfit.append(other)
        return _noted(failed, "no other member could try it, so the board may be at fault")

    def _weighed(
        self, test: Test, first: tuple[Board, Result], second: tuple[Board, Result]
    ) -> Result:
        """Try both by turns, until the second fails too or the first has failed often enough."""
        (board, failed), (other, theirs), good = first, second, second[1]
        failures, calm, deadline = 0, 0, clock().now() + _MOST_SECONDS
        for rounds in range(1, _MOST_ROUNDS + 1):
            if unexpected(theirs.verdict):
                return _noted(failed, f"it fails on {other.name} too, so no board is to blame")
            own = None if board.why_out_of_use else self._on(board, test, once=True)
            if own is None or board.why_out_of_use:  # It is dead, or is known to be bad.
                return _moved(good, failed, board.why_out_of_use)
            failures, calm = (failures + 1, 0) if unexpected(own.verdict) else (failures, calm + 1)
            is_late = clock().now() > deadline
            if failures == _ENOUGH_FAILURES or (is_late and failures == rounds >= _ENOUGH_IF_SLOW):
                why = (
                    f"it is suspect, and not the toolchain: {one_line(failed.case)} gave "
                    f"{failed.status} there in {failures} of {rounds} further tries, "
                    f"and never on {other.name}"
                )
                return _moved(good, failed, board.retire(why))
            if calm == _CALM_ROUNDS or (is_late and failures < rounds):
                break
            theirs = self._on(other, test, once=True)
            if theirs.verdict is Verdict.UNTESTED:
                break
        words = f"it failed {failures} of {rounds} further tries on {board.name}, and none on"
        return _noted(failed, f"{words} {other.name}: too few to blame the board")


def _is_in_doubt(result: Result) -> bool:
    """Whether the member may be at fault. Times are not compared between members."""
    failed = unexpected(result.verdict) or result.verdict is Verdict.FLAKY
    on_board = result.stage in _ON_THE_BOARD or result.status is Status.PASS  # A noisier pass.
    return failed and on_board and result.status is not Status.SLOW and not result.timing


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=(*result.notes, note))


def _moved(good: Result, failed: Result, why: str) -> Result:
    """The other member's result, with the evidence of the failure."""
    said = f"on {failed.board} it gave {failed.status} at {failed.stage}: {failed.detail}"
    notes = (*good.notes, why, said)
    return replace(good, suspect=failed.board, evidence=failed.evidence, notes=notes)


def _takes_boards_down(lost: Result, boards: list[str]) -> Result:
    """It is not tried on a third member, or one case could take down a whole rack."""
    detail = f"{' and '.join(boards)} each fell silent while it ran, and did not come back"
    return replace(
        lost, status=Status.CRASH, verdict=Verdict.NEW, detail=detail, signature=Signature("dead")
    )
