"""Checks that the members of a pool are alike, so that one baseline serves for all."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from nngate.boards.board import Board
from nngate.cache import digest
from nngate.config.matrix import Cell
from nngate.errors import Lost, UsageError
from nngate.files import locked
from nngate.processes import baton
from nngate.results import Result
from nngate.run.executor import Executor

_OF_THE_HOST_OR_PYTHON = ("python", "board_python", "converter", "emulator", "host")
_LOADED = ("runtime", "driver")


def on_member(cell: Cell, board: Board) -> Cell:
    assert cell.board
    return replace(cell, board=next(m for m in cell.board.members if m.name == board.name))


def checked_member(executor: Executor, cell: Cell) -> Cell:
    """The cell on a member that works. Raises UsageError if two differ, and Lost if none works."""
    assert cell.board
    members = executor.boards.pool(cell.board).settled()

    def started(board: Board) -> None:
        with baton.held(), suppress(Lost):
            _facts(executor, cell, board)

    with ThreadPoolExecutor(len(members) or 1) as threads:
        list(threads.map(started, members))
    working = []
    for board in members:
        with suppress(Lost):
            if words := difference(executor, cell, board):
                raise UsageError(f"the members of {cell.board.name} are not alike: {words}")
            working.append(board)
    if not members:
        raise Lost(f"no board of {cell.board.name} is left")
    return on_member(cell, (working or members)[0])


def difference(executor: Executor, cell: Cell, board: Board) -> str:
    """How the member differs from the first that was seen. Raises Lost if it does not start."""
    return _difference(executor, cell, board, _facts(executor, cell, board))


def difference_once_loaded(executor: Executor, cell: Cell, board: Board, result: Result) -> str:
    """The same for the library and the driver, which a runtime may tell only with a model."""
    told = {name: result.versions[name] for name in _LOADED if name in result.versions}
    return _difference(executor, cell, board, told) if told else ""


def _difference(executor: Executor, cell: Cell, board: Board, own: dict[str, str]) -> str:
    tool = cell.toolchain
    key = digest(cell.target, tool.label, cell.precision, tool.options_tag, "SoC" in own)
    file = executor.scratch.shared / f"pool-{key}.json"
    with locked(executor.scratch.shared):
        if not file.exists():
            file.write_text(json.dumps([board.name, own]))
        name, first = json.loads(file.read_text())
    return "; ".join(
        f"the {what} of {name} is {first.get(what)}, and that of {board.name} {own.get(what)}"
        for what in sorted({*first, *own})
        if first.get(what) != own.get(what)
    )


def _facts(executor: Executor, cell: Cell, board: Board) -> dict[str, str]:
    versions = executor.identify(on_member(cell, board))[1]
    own = {name: text for name, text in versions.items() if name not in _OF_THE_HOST_OR_PYTHON}
    found = board.survey()
    return own | {"SoC": found.chip, "NPU driver": found.npu_driver}
