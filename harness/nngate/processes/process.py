"""Runs a process with time and memory limits, and kills all its descendants at the end."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import Self

import psutil

from nngate.errors import Lost
from nngate.processes.log import Log
from nngate.processes.tree import ProcessTree
from nngate.results import Status
from nngate.units import show_size
from nngate.worker import supervise

_POLL_SECONDS = 0.05
NOT_RUNNABLE = (126, 127)  # From a shell or the dynamic loader: the lab lacks a file.
TELEMETRY_OFF = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    "CI": "true",
}
_TICK, _LONGEST_TICK = 0.1, 0.25
_SUSPENSION = 2.0  # Seconds. A shorter gap may be just a busy machine.
# Linux's monotonic clock does not count the time for which the machine sleeps.
_WITH_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    """The clock for deadlines. It stops while nngate is suspended, such as by Ctrl-Z or sleep.

    A thread reads it often, so a long gap between two readings means that no thread could run.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = time.clock_gettime(_WITH_SLEEP)
        self._seconds, self._suspensions = 0.0, 0
        threading.Thread(target=self._tick, daemon=True).start()

    def now(self) -> float:
        """The seconds for which this process has been awake."""
        with self._lock:
            before, self._last = self._last, time.clock_gettime(_WITH_SLEEP)
            self._seconds += min(self._last - before, _LONGEST_TICK)
            self._suspensions += self._last - before > _SUSPENSION
            return self._seconds

    def suspensions(self) -> int:
        """How often this process has been suspended."""
        self.now()
        return self._suspensions

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self.now()


@cache
def clock() -> Clock:
    return Clock()


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int | None = None  # None: what this machine can spare.


@dataclass
class Ended(Exception):
    """The process died, or was killed for going past a limit."""

    status: Status
    detail: str
    signal: str | None = None
    cause: str = ""


@dataclass(frozen=True)
class Launch:
    """How to start a process."""

    command: Sequence[str]
    env: Mapping[str, str]
    folder: PurePath


class Running(ABC):
    """A process, here or on a board."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._received = bytearray()
        self._kills = self._oom_kills()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def limit(self, limits: Limits) -> None:
        """Set the limits for the next operations, and start their timeout now."""
        self._limits = limits
        self._deadline = clock().now() + limits.seconds

    def receive(self, count: int) -> bytes:
        while len(self._received) < count:
            self._read_more()
        data = bytes(memoryview(self._received)[:count])
        del self._received[:count]
        return data

    def skip_past(self, mark: bytes) -> None:
        while mark not in self._received:
            del self._received[: -len(mark)]
            self._read_more()
        del self._received[: self._received.index(mark) + len(mark)]

    def death(self, code: int) -> Ended:
        """Return the error for an unexpected exit, with `code`, of this process or its worker."""
        if code >= 0:
            return Ended(Status.CRASH, f"exited early with code {code}", cause=f"exit {code}")
        name = _signal_name(-code)
        if -code == signal.SIGKILL:  # Ask only then: a board may not answer after a crash.
            kills, self._kills = self._kills, self._oom_kills()
            if self._kills > kills:
                return Ended(Status.OOM, "killed by the kernel for want of memory", name)
        return Ended(Status.CRASH, f"killed by {name}", name, name)

    def hang_up(self) -> None:  # noqa: B027
        """Tell the process to end, without waiting, so that several can end in parallel."""

    @abstractmethod
    def send(self, data: bytes) -> None: ...

    @abstractmethod
    def wait(self) -> int: ...

    @abstractmethod
    def stop(self) -> None:
        """End the process and all its descendants, and wait for that."""

    @abstractmethod
    def _read_more(self) -> None: ...

    @abstractmethod
    def _oom_kills(self) -> int:
        """Return the number of processes that the kernel's OOM killer has killed."""

    def _check_deadline(self) -> None:
        if clock().now() > self._deadline:
            raise Ended(Status.TIMEOUT, f"no answer in {self._limits.seconds:g} s")


class Process(Running):
    def __init__(self, launch: Launch, log: Log, *, piped: bool = False) -> None:
        super().__init__(log)
        self.on_glance: Callable[[], None] = lambda: None
        self._name = launch.command[0]
        self._last_check = time.monotonic()
        earlier_pids = psutil.pids()
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-IS", supervise.__file__, str(theirs.fileno()), *launch.command],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log.fileno(),
                stderr=log.fileno(),
                bufsize=0,
                cwd=launch.folder,
                env={**launch.env, **TELEMETRY_OFF},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._tree = ProcessTree(self._supervisor.pid, earlier_pids)
        self._pipes = [pipe for pipe in (self._supervisor.stdin, self._supervisor.stdout) if pipe]
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)

    def send(self, data: bytes) -> None:
        pipe, rest = self._pipes[0].fileno(), memoryview(data)
        while rest:
            try:
                rest = rest[os.write(pipe, rest) :]
            except BlockingIOError:
                self._await(pipe, select.POLLOUT)
            except BrokenPipeError:
                raise self.death(self.wait()) from None

    def wait(self) -> int:
        """The exit code, negative for a signal."""
        self._await(self._lifeline.fileno(), select.POLLIN)
        with self._lifeline.makefile("rb") as stream:
            report = stream.readline()
        if report.startswith(supervise.NOT_STARTED):
            raise Lost(f"cannot start {self._name}: {report[1:].decode().strip()}")
        if not report:
            raise Lost(f"the process that supervised {self._name} was killed")
        return int(report)

    def has_ended(self) -> bool:
        return self._supervisor.poll() is not None

    def hang_up(self) -> None:
        self._lifeline.close()
        for pipe in self._pipes:
            pipe.close()

    def stop(self) -> None:
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A hung driver can block SIGKILL.
            self._supervisor.wait(30)

    def _read_more(self) -> None:
        pipe = self._pipes[1].fileno()
        self._await(pipe, select.POLLIN)
        data = os.read(pipe, 1 << 16)
        if not data:
            raise self.death(self.wait())
        self._received += data

    def _await(self, descriptor: int, event: int) -> None:
        poll = select.poll()
        poll.register(descriptor, event)
        while not poll.poll(1000 * _POLL_SECONDS):
            self._check_limits()
        if time.monotonic() - self._last_check > 1:  # Quick calls can leak memory too.
            self._check_limits()

    def _check_limits(self) -> None:
        self._last_check = time.monotonic()
        self.on_glance()
        self.log.trim()
        allowed = self._limits.memory or _spare_memory()
        if self._tree.uses_more(allowed):
            raise Ended(Status.OOM, f"used more than {show_size(allowed)} of memory")
        self._check_deadline()

    def _oom_kills(self) -> int:
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M):
                return int(found[1])
        return 0


@cache
def _spare_memory() -> int:
    return int(psutil.virtual_memory().total * 3 // 4)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
