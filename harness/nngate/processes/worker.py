"""The host side of a worker, which is started on demand, reused, and replaced when it dies."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nngate.config.facts import AdapterFile
from nngate.errors import Lost, one_line
from nngate.processes.log import Log, last_words
from nngate.processes.process import Ended, Launch, Limits, Process, Running
from nngate.results import Stage, Status
from nngate.worker import large_messages, wire
from nngate.worker.relay import GREETING, RENEW

# An import is not a stage of a test, so --timeout does not limit it.
_START = Limits(300)


@dataclass
class Refused(Exception):
    """The adapter raised an exception, and the worker is still alive."""

    status: Status
    detail: str
    what: str = ""


class Worker:
    def __init__(
        self,
        label: str,
        python: Launch,
        adapter: AdapterFile,
        arguments: Mapping[str, Any],
        log: Log,
        spawn: Callable[..., Running] = Process,
        large_file: str = "",
    ) -> None:
        """`python` is the command that starts the worker, without the worker's own arguments."""
        self._large_file = large_file
        self.on_stage: Callable[[Stage], None] | None = None
        self._spawn = spawn
        self.log = log
        self.served: list[str] = []  # The cases that the current process has been given.
        self._label, self._python, self._adapter = label, python, adapter
        self._start = wire.encode([["start", dict(arguments)]])
        self._process: Running | None = None
        self._greeted = False
        self._versions: dict[str, str] | None = None
        self._collect: Callable[[], object] | None = None  # Reads what an early request gives.

    def spawn(self) -> Running:
        """Start the process, without waiting for its imports to finish."""
        if self._process is None:
            mode = "preload" if self._adapter.facts.preload else "fork"
            self._process = self._spawn(self._launch(mode, self._large_file), self.log, piped=True)
            self._greeted = False
        return self._process

    def start(self) -> dict[str, str]:
        """Start the worker if it is not running, and return the versions that it reports."""
        if self._versions is None:
            self.served = []
            try:
                process = self.spawn()
                if not self._greeted:
                    process.limit(_START)
                    process.skip_past(GREETING)
                    self._greeted = True
                self._versions = {k: str(v) for k, v in self._ask(self._start, _START).items()}
            except (Ended, Refused) as error:
                self.stop()
                why = [error.detail, last_words(self.log.text()) * isinstance(error, Ended)]
                message = one_line(": ".join(filter(None, why)))
                raise Lost(f"{self._label} does not start: {message}") from error
            except BaseException:
                self.stop()
                raise
        return self._versions

    def send_early(self, request: bytes, collect: Callable[[], object]) -> None:
        """Send a request now. `collect` reads its answers, at the latest before the next use."""
        self.settle()
        self.start()
        self.log.clear()
        assert self._process
        self._process.limit(_START)
        self._process.send(request)
        self._collect = collect

    def settle(self) -> None:
        """Have the answers to an early request read, if any are due."""
        collect, self._collect = self._collect, None
        if collect:
            collect()

    def call(self, method: str, limits: Limits, **arguments: Any) -> Any:
        self.settle()
        self.start()
        return self._ask(large_messages.frame_for([[method, arguments]], self._large_file), limits)

    def calls(
        self, calls: Sequence[tuple[str, dict[str, Any]]], limits: Limits, is_sent: bool = False
    ) -> Iterator[Any]:
        """Yield each call's answer, with fresh limits for each.

        The calls are sent in one request, which saves round trips.
        """
        if is_sent:
            self._collect = None
        self.settle()
        self.start()
        for number in range(len(calls)):
            request = (
                b"" if number or is_sent else large_messages.frame_for(calls, self._large_file)
            )
            answer = self._ask(request, limits)
            try:
                yield answer
            except GeneratorExit:
                if number + 1 < len(calls):  # The next caller would get the answers left over.
                    self.stop()
                raise

    def renew(self) -> None:
        """Make the next call go to a fresh worker, which has run no case."""
        self.settle()
        if self._versions is not None:
            self._versions = None
            try:
                self._ask(RENEW, _START)
            except (Ended, Lost):
                self.stop()

    def replay(self, calls: Sequence[tuple[str, dict[str, Any]]], file: Path) -> Launch:
        """A command that makes these calls in one process, for a debugger."""
        file.write_bytes(self._start + wire.encode(calls))
        return self._launch("replay", str(file))

    @property
    def process(self) -> Running | None:
        return self._process

    def stop(self) -> None:
        process, self._process, self._versions = self._process, None, None
        if process:
            process.stop()

    def close(self) -> None:
        self.stop()
        self.log.close()

    def _launch(self, mode: str, file: str) -> Launch:
        script = [mode, str(self._adapter.path), *filter(None, [file])]
        return replace(self._python, command=[*self._python.command, *script])

    def _next_message(self, process: Running) -> Any:
        return large_messages.message_of(wire.read_frame(process.receive), self._large_file, True)

    def _ask(self, request: bytes, limits: Limits) -> Any:
        process = self._process
        assert process is not None
        try:
            process.limit(limits)
            if request:
                process.send(request)
            while "log" in (reply := self._next_message(process)):  # From a board's relay.
                os.write(self.log.fileno(), reply["log"])
                self.log.trim()
        except wire.WireError as error:
            self.stop()
            raise _garbled(error) from error
        except BaseException:
            self.stop()
            raise
        if "value" in reply:
            return reply["value"]
        if reply.get("failed") == Status.LOST:
            raise Lost(one_line(reply["message"]))
        if "failed" in reply:
            raise Refused(Status(reply["failed"]), reply["message"], reply.get("what", ""))
        self._versions = None
        raise process.death(reply["died"]) if "died" in reply else _garbled(reply["garbled"])


def _garbled(why: object) -> Ended:
    return Ended(Status.CRASH, f"wrote over the worker's channel: {one_line(why)}", cause="garbled")
