"""Uploads and starts the worker on a board, which needs Python, NumPy and the runtime."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from nngate.boards.board import Board
from nngate.boards.process import BoardProcess
from nngate.boards.store import files_under
from nngate.cache import digest
from nngate.config.facts import WORKER, AdapterFile, worker_adapter
from nngate.config.timing import TimingSetup
from nngate.config.tools import Tool
from nngate.errors import Lost
from nngate.processes.log import Log
from nngate.processes.process import Launch
from nngate.processes.worker import Worker
from nngate.results import Stage

_MAIN = "import sys\nfrom nngate.worker.serve import main\nmain(*sys.argv[1:], remote=True)\n"


def worker(board: Board, tool: Tool, precision: str, seat: TimingSetup | None) -> Worker:
    """Return a running worker. A board has only one, as it has little memory and one NPU."""
    slot = board.kept.get("worker")
    if slot is None or slot[0] != (tool, precision, seat):
        board.dismiss_worker()
        slot = board.kept["worker"] = (
            (tool, precision, seat),
            _new_worker(board, tool, precision, seat),
        )
    found: Worker = slot[1]
    found.start()
    return found


def send_files(board: Board, tool: Tool, typed: list[str]) -> PurePosixPath:
    """Upload a toolchain's own files, and return their folder on the board.

    A file inside the project keeps its relative path. Any other file keeps only its name.
    """
    folder = board.connection.work / "files" / digest(tool.name)

    def send(name: str) -> None:
        path = tool.located(name)
        if not path.exists():
            raise Lost(f"{name}, which {tool.name} needs on the board, does not exist")
        for inner, file in files_under(path if path.is_dir() else path.parent, path).items():
            place = folder / sent_as(name) / inner if path.is_dir() else folder / sent_as(name)
            board.connection.put(file, place, runnable=bool(file.stat().st_mode & 0o100))

    board.keep(folder, lambda: board.connection.put(b"", folder / ".nngate"))
    for name in typed:
        board.keep((folder, name), partial(send, name))
    return folder


def sent_as(typed: str) -> PurePosixPath:
    path = PurePosixPath(typed)
    outside = path.is_absolute() or ".." in path.parts or typed.startswith("~")
    return PurePosixPath(path.name.strip(".") or "files") if outside else path


def variables(board: Board, tool: Tool) -> dict[str, str]:
    own = {name: str(value) for name, value in board.target.table.env.items()}
    return {"TMPDIR": str(board.connection.work), **tool.env, **own}


def _new_worker(board: Board, tool: Tool, precision: str, seat: TimingSetup | None) -> Worker:
    assert tool.adapter
    connection, own = board.connection, AdapterFile(tool.adapter, tool.facts)
    adapter = worker_adapter("runtimes", tool.facts.runtime) if tool.facts.runtime else own
    folder = send_files(board, tool, tool.paths)
    code, file = connection.work / "worker.zip", folder / "nngate-adapter.py"
    board.keep(code, lambda: connection.put(zipped({}), code))
    board.keep(file, lambda: connection.put(adapter.path, file))
    env = {**variables(board, tool), "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    made = Worker(
        f"the runtime of {tool.name} on {board.name}",
        Launch([board.target.table.python, str(code)], env, folder),
        AdapterFile(Path(file), adapter.facts),
        tool.start_with(precision, lambda typed: folder / sent_as(typed), seat),
        Log(
            Path(board.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nngate-"))) / "log"
        ),
        partial(BoardProcess, connection),
    )
    board.cleanup.callback(made.close)

    def note(stage: Stage) -> None:
        board.stage = stage

    made.on_stage = note
    return made


def zipped(more: Mapping[str, Path]) -> bytes:
    """Return the worker as a runnable zip file, uncompressed since a small Python may lack zlib."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("__main__.py", _MAIN)
        archive.writestr("nngate/__init__.py", "")
        for file in (*WORKER.glob("*.py"), *WORKER.glob("toolchains/*.py")):
            archive.writestr(
                f"nngate/worker/{file.relative_to(WORKER).as_posix()}", file.read_bytes()
            )
        for name, file in more.items():
            archive.writestr(name, file.read_bytes())
    return buffer.getvalue()
