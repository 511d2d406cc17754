"""The boards that one process is connected to."""

from typing import TYPE_CHECKING

from nngate.config.targets import Target
from nngate.resources.scratch import Scratch

if TYPE_CHECKING:
    from nngate.boards.board import Board


class BoardPool:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._boards: dict[Target, Board] = {}

    def get(self, target: Target) -> "Board":
        """The target's Board. Raises Lost if the board is known to be dead."""
        from nngate.boards.board import Board  # SSH and ADB are slow to import.

        if target not in self._boards:
            self._boards[target] = Board(target, self._scratch.shared)
        self._boards[target].check_alive()
        return self._boards[target]

    def stop_workers(self) -> None:
        for board in self._boards.values():
            board.dismiss_worker()

    def close(self) -> None:
        while self._boards:
            self._boards.popitem()[1].close()
