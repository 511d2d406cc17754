"""One board during a run: connects on demand, and recovers from lost links and crashes."""

import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from nngate.boards import survey
from nngate.boards.connection import Connection
from nngate.boards.emulated.machine import Machine
from nngate.boards.link import Broken, LabFault, Link
from nngate.boards.store import Store
from nngate.cache import digest, progress
from nngate.config.targets import Target
from nngate.errors import Lost, one_line
from nngate.processes.log import Log, last_words
from nngate.processes.process import Ended, Launch, Limits, Process, clock
from nngate.results import Stage, Status

_T = TypeVar("_T")
_TRIES = 3
_KERNEL_LINES = 40
_EARLIER_BOOT = "cat /sys/fs/pstore/console* /sys/fs/pstore/dmesg* /proc/last_kmsg 2>/dev/null"


@dataclass
class BoardDown(Exception):
    """The board itself went down while it was running a case."""

    stage: Stage
    how: Ended
    kernel: str


class Board:
    def __init__(self, target: Target, shared: Path) -> None:
        """`shared` is the folder that all processes of one run share."""
        self.target, self.name = target, target.name
        self.stage: Stage | None = None  # Set while a case's own code may be running there.
        self.kept: dict[object, Any] = {}  # Values cached until the connection closes.
        self.cleanup = ExitStack()  # Stops the board's worker.
        self._folder = shared / f"board-{target.name}"
        self._folder.mkdir(exist_ok=True)
        self._run = digest(str(shared), os.uname().nodename, shared.stat().st_ino)
        self._lock = FileLock(self._folder / "turn.lock")
        self._machine = Machine(target, self._folder) if target.table.kind == "emulated" else None
        self._connection: Connection | None = None
        self._known: dict[object, Any] = {}
        self._console_start = 0

    @property
    def connection(self) -> Connection:
        assert self._connection, "only within `with_connection`"
        return self._connection

    @property
    def store(self) -> Store:
        sharers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
        return self.keep(
            "store", lambda: Store(self.connection, self.target.table.space // sharers)
        )

    def keep(self, key: object, make: Callable[[], _T]) -> _T:
        if key not in self.kept:
            self.kept[key] = make()
        return self.kept[key]  # type: ignore[no-any-return]

    def remembered(self, key: object, find: Callable[[], _T]) -> _T:
        """Call `find` on the board once per key, and cache its result or its Lost error."""
        if key not in self._known:
            try:
                self._known[key] = self.with_connection(find)
            except Lost as error:
                self._known[key] = error
        if isinstance(self._known[key], Lost):
            raise Lost(str(self._known[key]))
        return self._known[key]  # type: ignore[no-any-return]

    def give_up(self, key: object, why: Lost) -> None:
        """Make `remembered` raise `why` for this key from now on."""
        self._known[key] = why

    def check_alive(self) -> None:
        """Raise Lost if the board is marked dead, so that nothing is built or converted for it."""
        with suppress(FileNotFoundError):
            raise Lost((self._folder / "dead").read_text())

    def with_connection(self, work: Callable[[], _T]) -> _T:
        """Call `work` with the board locked, and retry if the link or the lease was lost.

        Raises BoardDown if the board went down while it ran a case.
        """
        with self._lock:
            self.check_alive()
            for _ in range(_TRIES):
                if self._connection is None:
                    self._connect_first()
                self._console_start = len(self._console())
                suspensions = clock().suspensions()
                try:
                    return self._while_leased(work)
                except Broken as error:
                    why = str(error)
                    if clock().suspensions() != suspensions:
                        self.stage = None  # Anyone may have restarted the board meanwhile.
                    self._recover(why)
                finally:
                    self.stage = None
        raise LabFault(
            f"the link to {self.name} broke {_TRIES} times, while the board stayed up: {why}"
        )

    def about(self) -> dict[str, Any]:
        """Return the board's description for run.json."""
        found = self.remembered("survey", lambda: survey.take(self.connection))
        return {"name": self.name, "kind": self.target.table.kind, **asdict(found)}

    def kernel_lines(self) -> str:
        return self.connection.run(f"dmesg 2>&1 | tail -n {_KERNEL_LINES}").text

    def dismiss_worker(self) -> None:
        self.cleanup.close()
        self.kept.pop("worker", None)

    def restart(self) -> bool:
        """Reset a board that answers but cannot work. Return False if it cannot be reset."""
        if not self._can_reset:
            return False
        with self._lock:
            self._reset_and_wait("its runtime does not start")
        return True

    def sweep(self) -> None:
        """Make the lease guard remove the files that this process or its runtime left behind."""
        self._disconnect(waiting=True)

    def close(self) -> None:
        self._disconnect(waiting=True)
        if self._machine:
            self._machine.close()

    @property
    def _can_reset(self) -> bool:
        return bool(self._machine or self.target.table.reset)

    def _while_leased(self, work: Callable[[], _T]) -> _T:
        """Call `work`. Raise Broken if the lease was lost before or during the call."""
        lease = self.connection.lease
        lease.check()
        suspensions = clock().suspensions()
        try:
            done = work()
        except Lost:
            lease.confirm()  # A file may be missing only because the lease was lost.
            raise
        if clock().suspensions() != suspensions:
            lease.check()
        return done

    def _connect_first(self) -> None:
        with self._dead_if_lost():
            if self._machine:
                self._machine.start()
        # Wait before a reset: the board may be booting, or be unreachable while another run uses
        # it.
        if why := self._connect_within(self.target.table.boot_timeout * self._can_reset):
            self._reset_and_wait(why)

    def _recover(self, why: str) -> None:
        stage, self.stage = self.stage, None
        before, table = self.connection, self.target.table
        self._disconnect(waiting=False)
        progress(f"{self.name}: {why}; connecting again")
        try:
            silent = self._connect_within(table.boot_timeout)
            if silent:
                self._reset_and_wait(silent)
        except Lost as error:
            if stage and (panic := _panic(kernel := self._new_console_output())):
                raise BoardDown(stage, panic, kernel) from error
            raise Lost(f"{why}; {error}") from error
        rebooted, kernel = self.connection.lease.boot != before.lease.boot, ""
        with suppress(Broken):
            self.connection.end(before.token)
            earlier = f"{_EARLIER_BOOT} | tail -n {_KERNEL_LINES}" if rebooted else ":"
            kernel = self.connection.run(f"rm -rf {shlex.quote(str(before.work))}; {earlier}").text
        if not (stage and rebooted):
            return
        kernel += self._new_console_output()
        if panic := _panic(kernel):
            how = panic
        elif silent:
            how = Ended(Status.TIMEOUT, "the board froze, and had to be reset", cause="frozen")
        else:
            how = Ended(Status.CRASH, "the board rebooted", cause="reboot")
        raise BoardDown(
            stage, how, kernel or "The board keeps no log across a boot: see `console`.\n"
        )

    def _reset_and_wait(self, why: str) -> None:
        with self._dead_if_lost():
            if not self._can_reset:
                raise Lost(f"it cannot be reached: {why}")
            progress(f"{self.name}: {why}; resetting it")
            (self._machine.reset if self._machine else self._run_reset)()
        self._disconnect(waiting=False)  # After the reset, or another run could take the lease.
        seconds = self.target.table.boot_timeout
        if why := self._connect_within(seconds):
            with self._dead_if_lost():
                raise Lost(f"it is not back {seconds:g} s after its reset: {why}")

    def _run_reset(self) -> None:
        launch = Launch(self.target.table.reset, os.environ, self.target.root)
        with closing(Log(self._folder / "reset.log")) as log, Process(launch, log) as process:
            process.limit(Limits(max(self.target.table.boot_timeout, 60)))
            try:
                code = process.wait()
            except Ended as error:
                raise Lost(f"its reset command failed: {error.detail}") from error
            if code:
                raise Lost(f"its reset command exited with {code}: {last_words(log.text())}")

    def _connect_within(self, seconds: float) -> str:
        """Try to connect for `seconds`. Return the reason for failure, or "" on success."""
        deadline = clock().now() + seconds
        while True:
            suspensions = clock().suspensions()
            try:
                with self._dead_if_lost():
                    self._connection = Connection(self._link(), self.target, self._run)
                return ""
            except Broken as error:
                # A timeout does not count if this process was suspended meanwhile.
                if clock().now() >= deadline and clock().suspensions() == suspensions:
                    return str(error)
            time.sleep(0.5)

    def _link(self) -> Link:
        target = self._machine.way_in() if self._machine else self.target
        if target.table.kind == "adb":
            from nngate.boards.adb import AdbLink

            return AdbLink(target)
        from nngate.boards.ssh import SshLink

        return SshLink(target)

    def _disconnect(self, *, waiting: bool) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close(waiting=waiting)
        self.cleanup.close()
        self.kept.clear()

    def _console(self) -> bytes:
        named = self.target.table.console
        path = self._machine.console if self._machine else named and self.target.located(named)
        with suppress(OSError):
            return Path(path).read_bytes() if path else b""
        return b""

    def _new_console_output(self) -> str:
        """Return the console output since the current work began."""
        return self._console()[self._console_start :].decode(errors="replace")

    @contextmanager
    def _dead_if_lost(self) -> Iterator[None]:
        """Mark the board dead if the block raises Lost, so that no process waits for it again."""
        try:
            yield
        except Lost as error:
            words = f"the board {self.name} is out of use: {error}"
            (self._folder / "dead").write_text(words)
            raise Lost(words) from error


def _panic(kernel: str) -> Ended | None:
    for line in kernel.splitlines():
        if "Kernel panic" in line:
            return Ended(Status.CRASH, f"the board went down: {one_line(line)}", cause="panic")
    return None
