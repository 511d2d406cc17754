"""The workers and the scratch space of one process."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nngate.config.facts import WORKER, AdapterFile
from nngate.config.targets import Target
from nngate.config.timing import TimingSetup
from nngate.config.tools import Tool, same_release
from nngate.envs.environment import Environment, environment_for, existing
from nngate.errors import Invalid, Lost, is_full_disk, one_line
from nngate.processes.log import Log
from nngate.processes.process import Ended, Launch, Limits
from nngate.processes.worker import Refused, Worker
from nngate.results import Status

if TYPE_CHECKING:
    from nngate.boards.board import Board

_LIVE_WORKERS = 6
# --timeout and --memory are for the toolchain under test, not for its witnesses.
FRAMEWORK_LIMITS = Limits(1800)

_Slot = tuple[Tool, str | None]


class Lab:
    def __init__(self, parent: Path | None = None) -> None:
        self._parent = parent
        self._scratch: Path | None = None
        self._closed = False
        self._spares: list[Path] = []
        self._numbers = itertools.count()
        # The least recently used comes first.
        self._workers: dict[tuple[_Slot, bool, TimingSetup | None], Worker] = {}
        self._early: dict[tuple[_Slot, bool, TimingSetup | None], Worker] = {}
        self._boards: dict[Target, Board] = {}
        self._hopeless: dict[object, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def new_folder(self) -> Path:
        """An empty folder, which goes when the lab closes."""
        if self._closed:  # For a thread that outlives it.
            raise Lost("the run is over")
        if self._scratch is None:
            self._scratch = Path(tempfile.mkdtemp(prefix="nngate-", dir=self._parent))
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An empty folder under a new name. It may be an old one, as a rename is far quicker."""
        try:
            spare = self._spares.pop()
            path = spare.with_name(f"folder-{next(self._numbers)}")
            os.rename(spare, path)
        except (IndexError, OSError):
            path = self.new_folder()
        try:
            yield path
        finally:
            try:
                for name in os.listdir(path):
                    os.unlink(os.path.join(path, name))
                self._spares.append(path)
            except OSError:
                shutil.rmtree(path, ignore_errors=True)

    @cached_property
    def shared(self) -> Path:
        """A folder that all the processes of a run have in common: the first one's."""
        return self._parent or self.new_folder()

    def board(self, target: Target) -> "Board":
        from nngate.boards.board import Board

        if target not in self._boards:
            self._boards[target] = Board(target, self.shared)
        self._boards[target].check_alive()
        return self._boards[target]

    def worker(
        self,
        tool: Tool,
        precision: str | None = None,
        converts_only: bool = False,
        setup: TimingSetup | None = None,
    ) -> Worker:
        """A live worker: a toolchain's at `precision`, or else a framework's."""
        slot, key = (tool, precision), ((tool, precision), converts_only, setup)
        if why := self._hopeless.get(slot) or self._hopeless.get(key):
            raise Lost(why)
        if key in self._workers:
            worker = self._workers[key] = self._workers.pop(key)
            worker.start()
            return worker
        while len(self._workers) >= _LIVE_WORKERS:
            self._workers.pop(next(iter(self._workers))).close()
        try:
            early = self._early.pop(key, None)
            self._workers[key] = early or self._new_worker(tool, precision, converts_only, setup)
            _check_version(tool, self._workers[key].start())
        except Lost as error:
            if key in self._workers:
                self._workers.pop(key).close()
            self._hopeless[key] = str(error)
            raise
        return self._workers[key]

    def warm(self, tool: Tool, precision: str | None = None) -> None:
        """Begin a worker's import beside other work, if its environment exists."""
        key = ((tool, precision), False, None)
        wanted = tool.adapter and key not in self._workers and key not in self._early
        with suppress(Lost):  # Its first use says so.
            if wanted and isinstance(existing(tool, precision), Environment):
                self._early[key] = self._new_worker(tool, precision, False, None)
                self._early[key].spawn()

    def prepare(self, tool: Tool, precision: str | None = None) -> None:
        """Make its environment now, where the progress shows. A failure is kept for its tests."""
        try:
            if (tool, precision) not in self._hopeless:
                environment_for(tool, precision)
        except Lost as error:
            self._hopeless[tool, precision] = str(error)

    def ask(self, framework: Tool, method: str, **arguments: Any) -> Any:
        """Call a framework. Its failure is the model's fault or the lab's, never a toolchain's."""
        try:
            return self.worker(framework).call(method, FRAMEWORK_LIMITS, **arguments)
        except (Refused, Ended) as error:
            ours = error.status in (Status.OOM, Status.TIMEOUT) or is_full_disk(error.detail)
            blame = Lost if ours else Invalid
            raise blame(f"{framework.label}: {one_line(error.detail)}") from error

    def dismiss_workers(self) -> None:
        for worker in (*self._workers.values(), *self._early.values()):
            if worker.process:
                worker.process.hang_up()
        for workers in (self._workers, self._early):
            while workers:
                workers.popitem()[1].close()
        for board in self._boards.values():
            board.dismiss_worker()

    def close(self) -> None:
        self._closed = True
        self.dismiss_workers()
        while self._boards:
            self._boards.popitem()[1].close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None

    def _new_worker(
        self, tool: Tool, precision: str | None, converts_only: bool, setup: TimingSetup | None
    ) -> Worker:
        assert tool.adapter is not None
        environment = environment_for(tool, precision)
        folder = self.new_folder()
        # What a vendor leaves in the temporary folder, as it crashes, goes with the lab's scratch.
        variables = {**environment.variables(), "TMPDIR": str(folder), **tool.env}
        launch = Launch([str(environment.python), str(WORKER / "boot.py")], variables, folder)
        arguments = tool.start_with(precision, tool.located, setup) if precision else {}
        arguments |= {"converts_only": True} if converts_only else {}
        adapter = AdapterFile(tool.adapter, tool.facts)
        log, parking = Log(folder / "worker.log"), str(folder / "message")
        return Worker(tool.label, launch, adapter, arguments, log, large_file=parking)


def _check_version(tool: Tool, versions: dict[str, str]) -> None:
    """Another release earlier on the path would be tested in this one's name."""
    found = versions.get("version")
    if not found:
        raise Lost(f"the adapter of {tool.name} does not describe a version")
    if not same_release(found, tool.version):
        raise Lost(f"{tool.label} was asked for, and its worker imported version {found}")
