"""The places where a command toolchain's `run` executes: this host, or a board."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Protocol

from nngate.boards import runtime
from nngate.boards.board import Board
from nngate.boards.connection import unwritten
from nngate.boards.process import BoardProcess
from nngate.boards.store import files_under
from nngate.config.tools import Tool
from nngate.processes.log import Log
from nngate.processes.process import Launch, Process, Running
from nngate.results import Stage


class Site(Protocol):
    def bring_artifact(self, places: Mapping[str, Path]) -> dict[str, PurePath]:
        """Send the artifact to the site, and return `places` as paths there."""

    def bring_inputs(self, folder: Path) -> None: ...

    def case_begins(self) -> None:
        """Mark the start of a case. A board that goes down after this fails the case."""

    def launch(self, command: list[str]) -> Launch: ...

    def start(self, launch: Launch, log: Log) -> Running: ...

    def fetch_outputs(self, folder: Path) -> None: ...


class Host:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool

    def bring_artifact(self, places: Mapping[str, Path]) -> dict[str, PurePath]:
        return dict(places)

    def bring_inputs(self, folder: Path) -> None:
        """Do nothing: the inputs are already on this host."""

    def case_begins(self) -> None:
        """Do nothing: only a board tracks the stage."""

    def launch(self, command: list[str]) -> Launch:
        return Launch(command, {**os.environ, **self._tool.env}, self._tool.root)

    def start(self, launch: Launch, log: Log) -> Running:
        return Process(launch, log)

    def fetch_outputs(self, folder: Path) -> None:
        """Do nothing: the outputs are already on this host."""


class OnBoard:
    """A board as a command's site. Use it only within `Board.with_connection`."""

    def __init__(self, tool: Tool, board: Board) -> None:
        self._tool, self._board, self._connection = tool, board, board.connection
        self._home = runtime.send_files(board, tool, list(tool.table.files))
        self._case = self._connection.work / "case"

    def bring_artifact(self, places: Mapping[str, Path]) -> dict[str, PurePath]:
        base, run = places["inputs"].parent, " ".join(self._tool.table.run)
        model = (
            [base / "model"] if "{model}" in run or places["artifact"] == places["model"] else []
        )
        files = files_under(base, *model, *base.glob("artifact*"))
        folder = self._board.store.place(files)
        return {
            name: (self._case if name in ("inputs", "outputs") else folder) / path.relative_to(base)
            for name, path in places.items()
        }

    def bring_inputs(self, folder: Path) -> None:
        self._board.stage = None
        case = shlex.quote(str(self._case))
        reply = self._connection.run(f"rm -rf {case} && mkdir -p {case}/inputs {case}/outputs")
        if reply.code:
            raise unwritten(self._case, reply.complaint)
        for file in folder.iterdir():
            self._connection.put(file, self._case / "inputs" / file.name)

    def case_begins(self) -> None:
        self._board.stage = Stage.RUN

    def launch(self, command: list[str]) -> Launch:
        return Launch(command, runtime.variables(self._board, self._tool), self._home)

    def start(self, launch: Launch, log: Log) -> Running:
        return BoardProcess(self._connection, launch, log)

    def fetch_outputs(self, folder: Path) -> None:
        there = self._case / "outputs"
        for name in self._connection.run(f"ls {shlex.quote(str(there))}").text.splitlines():
            if re.fullmatch(r"(\d+|all)\.(npy|bin)", name):  # No other name may steer a path here.
                (folder / name).write_bytes(self._connection.get(there / name))
