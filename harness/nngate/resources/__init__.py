"""The resources that a process holds during a run: scratch folders, workers and boards."""

from pathlib import Path
from typing import Self

from nngate.resources.boards import Boards
from nngate.resources.scratch import Scratch
from nngate.resources.workers import WorkerPool


class Resources:
    """Owns the scratch folders, workers and boards, and closes them in the right order."""

    def __init__(self, shared: Path | None = None) -> None:
        self.scratch = Scratch(shared)
        self.workers = WorkerPool(self.scratch)
        self.boards = Boards(self.scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stop_workers(self) -> None:
        self.workers.stop()
        self.boards.stop_workers()

    def close(self) -> None:
        self.scratch.refuse_more()
        self.boards.refuse_more()
        try:
            self.stop_workers()
        finally:
            self.boards.close()
            self.scratch.remove()
