"""The boards that one process is connected to."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from nngate.config.targets import Target
from nngate.resources.scratch import Scratch

if TYPE_CHECKING:
    from nngate.boards.board import Board
    from nngate.boards.pool import Pool


class Boards:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._boards: dict[str, Board] = {}
        self._pools: dict[str, Pool] = {}
        self.is_closing = False

    def get(self, target: Target) -> "Board":
        """The target's Board, or one member of a pool. Raises Lost if it is known to be dead."""
        board = self.pool(target).one() if target.members else self.named(target)
        board.check_alive()
        return board

    def named(self, target: Target) -> "Board":
        """The Board of a target that is no pool, be it alive or not."""
        from nngate.boards.board import Board  # SSH and ADB are slow to import.

        if target.name not in self._boards:
            self._boards[target.name] = Board(target, self._scratch.shared)
            self._boards[target.name].standing.closed = self.is_closing
        return self._boards[target.name]

    def pool(self, target: Target) -> "Pool":
        from nngate.boards.pool import Pool

        if target.name not in self._pools:
            members = list(map(self.named, target.members))
            self._pools[target.name] = Pool(target, members, self._scratch.shared)
        return self._pools[target.name]

    def refuse_more(self) -> None:
        """From now on, a test that is still under way neither connects to a board nor resets it."""
        self.is_closing = True
        for board in self._boards.values():
            board.standing.closed = True

    def stop_workers(self) -> None:
        for board in self._boards.values():
            board.dismiss_worker()

    def close(self) -> None:
        with ExitStack() as stack:
            while self._boards:
                stack.callback(self._boards.popitem()[1].close)
