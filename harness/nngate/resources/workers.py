"""The workers that one process has on this host."""

from contextlib import suppress

from nngate.config.facts import WORKER, AdapterFile
from nngate.config.timing import TimingSetup
from nngate.config.tools import Tool, same_release
from nngate.envs.environment import Environment, environment_for, existing
from nngate.errors import Lost
from nngate.processes.log import Log
from nngate.processes.process import Launch, Limits
from nngate.processes.worker import Worker
from nngate.resources.scratch import Scratch

_LIVE_WORKERS = 6
# For frameworks and oracles. --timeout and --memory are only for the toolchain under test.
REFERENCE_LIMITS = Limits(1800)

_Slot = tuple[Tool, str | None]


class WorkerPool:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        # The least recently used comes first.
        self._workers: dict[tuple[_Slot, bool, TimingSetup | None], Worker] = {}
        self._early: dict[tuple[_Slot, bool, TimingSetup | None], Worker] = {}
        self._start_failures: dict[object, str] = {}

    def get(
        self,
        tool: Tool,
        precision: str | None = None,
        converts_only: bool = False,
        setup: TimingSetup | None = None,
    ) -> Worker:
        """A live worker: a toolchain's at `precision`, or else a framework's."""
        slot, key = (tool, precision), ((tool, precision), converts_only, setup)
        if why := self._start_failures.get(slot) or self._start_failures.get(key):
            raise Lost(why)
        if key in self._workers:
            worker = self._workers[key] = self._workers.pop(key)
            worker.start()
            return worker
        while len(self._workers) >= _LIVE_WORKERS:
            oldest = next(iter(self._workers))
            self._workers[oldest].settle()
            self._workers.pop(oldest).close()
        try:
            early = self._early.pop(key, None)
            self._workers[key] = early or self._new_worker(tool, precision, converts_only, setup)
            _check_version(tool, self._workers[key].start())
        except Lost as error:
            if key in self._workers:
                self._workers.pop(key).close()
            self._start_failures[key] = str(error)
            raise
        return self._workers[key]

    def live(self, tool: Tool, precision: str, setup: TimingSetup | None) -> list[Worker]:
        """The toolchain's workers that exist already. This starts none."""
        keys = [((tool, precision), False, setup), ((tool, precision), True, None)]
        return [self._workers[key] for key in keys if key in self._workers]

    def warm(self, tool: Tool, precision: str | None = None) -> None:
        """Start a worker in the background, if its environment exists."""
        key = ((tool, precision), False, None)
        wanted = tool.adapter and key not in self._workers and key not in self._early
        with suppress(Lost):  # Its first use reports the error.
            if wanted and isinstance(existing(tool, precision), Environment):
                self._early[key] = self._new_worker(tool, precision, False, None)
                self._early[key].spawn()

    def prepare(self, tool: Tool, precision: str | None = None) -> None:
        """Make the tool's environment now, with progress shown. Its tests report a failure."""
        try:
            if (tool, precision) not in self._start_failures:
                environment_for(tool, precision)
        except Lost as error:
            self._start_failures[tool, precision] = str(error)

    def stop(self) -> None:
        for worker in (*self._workers.values(), *self._early.values()):
            if worker.process:
                worker.process.hang_up()
        for workers in (self._workers, self._early):
            while workers:
                workers.popitem()[1].close()

    def _new_worker(
        self, tool: Tool, precision: str | None, converts_only: bool, setup: TimingSetup | None
    ) -> Worker:
        assert tool.adapter is not None
        environment = environment_for(tool, precision)
        folder = self._scratch.new_folder()
        # A vendor's temporary files are then removed, even after a crash.
        variables = {**environment.variables(), "TMPDIR": str(folder), **tool.env}
        command = [*tool.emulator, str(environment.python), str(WORKER / "boot.py")]
        launch = Launch(command, variables, folder)
        arguments = tool.start_with(precision, tool.located, setup) if precision else {}
        arguments |= {"converts_only": True} if converts_only else {}
        adapter = AdapterFile(tool.adapter, tool.facts)
        log, large = Log(folder / "worker.log"), str(folder / "message")
        return Worker(tool.label, launch, adapter, arguments, log, large_file=large)


def _check_version(tool: Tool, versions: dict[str, str]) -> None:
    """Raise Lost if the worker imported another release, such as one earlier on the path."""
    found = versions.get("version")
    if not found:
        raise Lost(f"the adapter of {tool.name} does not describe a version")
    if not same_release(found, tool.version):
        raise Lost(f"{tool.label} was asked for, and its worker imported version {found}")
