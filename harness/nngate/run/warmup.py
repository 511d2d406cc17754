"""Starts workers early. This module imports little, so they start while the host imports."""

from contextlib import suppress
from pathlib import Path

from nngate.config import matrix
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.formats.model_file import identify
from nngate.resources.workers import WorkerPool


def for_file(
    workers: WorkerPool, project: Project, request: Request, typed: str, timed: bool = False
) -> None:
    with suppress(UsageError):  # The command reports it later.
        cell = matrix.resolve(project, request, identify(Path(typed)).format).cells[0]
        workers.warm(cell.framework)
        if not timed:
            for_toolchain(workers, cell)


def for_toolchain(workers: WorkerPool, cell: Cell) -> None:
    if not cell.board:
        workers.warm(cell.toolchain, cell.precision)
