"""A process on a board, with the same time and memory limits as a local one."""

import os
import shlex
import signal
import time
import uuid
from contextlib import suppress

from nngate.boards.connection import Connection
from nngate.boards.link import Broken
from nngate.errors import Lost
from nngate.processes.log import Log, last_words
from nngate.processes.process import NOT_RUNNABLE, TELEMETRY_OFF, Ended, Launch, Running
from nngate.results import Status
from nngate.units import show_size

_MEMORY_INTERVAL = 0.5


class BoardProcess(Running):
    def __init__(
        self, connection: Connection, launch: Launch, log: Log, *, piped: bool = False
    ) -> None:
        self._connection, self._piped, self._name = connection, piped, launch.command[0]
        self.token = f"{connection.token}.{uuid.uuid4().hex[:8]}"
        variables = {**launch.env, **TELEMETRY_OFF, "NNGATE_PROCESS": f"{self.token}."}
        steps = [
            shlex.join(["cd", str(launch.folder)]),
            shlex.join(["export", *map("=".join, variables.items())]),
            "ulimit -c 0",
            shlex.join(["exec", *launch.command]) + ("" if piped else " </dev/null >&2"),
        ]
        super().__init__(log)
        self._call = connection.call(
            f"({' && '.join(steps)})", lambda data: os.write(log.fileno(), data)
        )
        self._received, self._next_memory_check = (
            self._call.output,
            time.monotonic() + _MEMORY_INTERVAL,
        )

    def send(self, data: bytes) -> None:
        if not self._call.send(data, self._check_limits):
            raise self.death(self.wait())

    def wait(self) -> int:
        """Return the exit code as the shell reports it. For a worker, a signal is negative."""
        while self._call.code is None:
            self._check_limits()  # First, so that a link failure here cannot hide the exit code.
            self._call.pump()
        code = self._call.code
        if self._piped and code in NOT_RUNNABLE:
            raise Lost(f"{self._name} cannot run there: {last_words(self.log.text())}")
        return 128 - code if self._piped and 128 < code < 128 + signal.NSIG else code

    def stop(self) -> None:
        self._call.close()
        with suppress(Broken):  # If the link is down, the lease guard kills the process.
            self._connection.end(self.token)

    def _oom_kills(self) -> int:
        return self._connection.oom_kills()

    def _read_more(self) -> None:
        before = len(self._received)
        while len(self._received) == before:
            if self._call.code is not None and not self._call.pump():
                raise self.death(self.wait())
            self._check_limits()
            self._call.pump()

    def _check_limits(self) -> None:
        self.log.trim()
        allowed = self._limits.memory
        if allowed and (began := time.monotonic()) > self._next_memory_check:
            used, now = self._connection.memory_of(self.token), time.monotonic()
            # Measure less often on a slow board, so as not to take CPU time from the model.
            self._next_memory_check = now + max(_MEMORY_INTERVAL, 10 * (now - began))
            if used > allowed:
                raise Ended(Status.OOM, f"used more than {show_size(allowed)} of memory")
        self._check_deadline()
