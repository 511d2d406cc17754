"""One board during a run: connects on demand, and recovers from lost links and crashes."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from nngate.boards import survey
from nngate.boards.connection import Connection
from nngate.boards.console import Console
from nngate.boards.emulated.machine import Machine
from nngate.boards.labgrid.place import Place
from nngate.boards.lease import Lease, Standing
from nngate.boards.line import Line
from nngate.boards.link import Broken, DiedInCase, LabFault, Link, Misconfigured, NoWayThere
from nngate.boards.store import Store
from nngate.boards.survey import Survey
from nngate.cache import digest, progress
from nngate.config.targets import Target
from nngate.errors import Lost, one_line
from nngate.files import write_atomically
from nngate.processes import baton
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
        self._turn = threading.RLock()  # The file lock alone would make threads poll.
        self.line, self.standing = Line(self._folder / "line.lock"), Standing()
        self._machine = Machine(target, self._folder) if target.table.kind == "emulated" else None
        self._place = Place(target, self._folder) if target.table.kind == "labgrid" else None
        self._console = Console(self._folder)
        self.console_output = ""  # What came while `with_connection` last worked.
        self._connection: Connection | None = None
        self._known: dict[object, Any] = {}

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

    @property
    def why_out_of_use(self) -> str:
        """Empty while the board is in use. It is the same for all processes of the run."""
        try:
            return (self._folder / "dead").read_text()
        except FileNotFoundError:
            return ""

    @property
    def is_misconfigured(self) -> bool:
        return (self._folder / "misconfigured").exists()

    @property
    def lease(self) -> Lease | None:
        connection = self._connection
        return connection.lease if connection else None

    @property
    def place(self) -> str | None:
        """The name of its place in labgrid, once it has one."""
        return self._place.name if self._place else None

    @property
    def passwords(self) -> list[str]:
        """The one that labgrid has told, if any."""
        return [*filter(None, [self._way.password])] if self.place else []

    def check_alive(self) -> None:
        """Raise Lost if the board is out of use, so that nothing is built or converted for it."""
        self.standing.check_open()
        if why := self.why_out_of_use:
            raise Lost(why)

    def retire(self, why: object) -> str:
        """Put the board out of use, so that no process waits for it again."""
        words = f"the board {self.name} is out of use: {why}"
        write_atomically(self._folder / "dead", words.encode(errors="replace"), durable=False)
        return words

    def send_ahead(self, files: Mapping[str, Path]) -> None:
        """Upload an artifact while another test has the board. If that fails, it is sent later."""
        if (store := self.kept.get("store")) and not self.line.is_my_turn:
            with baton.put_down(), suppress(Broken, Lost):
                store.place_ahead(files)

    def with_connection(self, work: Callable[[], _T]) -> _T:
        """Call `work` with the board locked, and retry if the link or the lease was lost.

        Raises BoardDown if the board went down while it ran a case.
        """
        with self._exclusively():
            self.check_alive()
            self.console_output = ""
            for _ in range(_TRIES):
                if self._connection is None:
                    self._connect_first()
                self._console.mark()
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
                    self.console_output += self._console.since_mark()
        raise LabFault(
            f"the link to {self.name} broke {_TRIES} times, while the board stayed up: {why}"
        )

    def survey(self) -> Survey:
        """The board as it was first seen."""
        return self.remembered("survey", lambda: survey.take(self.connection))

    def aftermath(self) -> tuple[str, int | None]:
        """The kernel's last lines, and the free bytes of the disk."""
        disk = f"df -Pk {shlex.quote(str(self.connection.work))} | tail -n 1"
        said = self.connection.run(f'echo "$({disk})"; dmesg 2>&1 | tail -n {_KERNEL_LINES}').text
        line, _, kernel = said.partition("\n")
        return kernel, survey.free_disk(line)

    def dismiss_worker(self) -> None:
        self.cleanup.close()
        self.kept.pop("worker", None)

    def restart(self) -> bool:
        """Reset a board that answers but cannot work. Return False if it cannot be reset."""
        if not self._can_reset:
            return False
        with self._exclusively():
            self._reset_and_wait("its runtime does not start")
        return True

    def let_go(self) -> None:
        """Give up the lease. Its guard removes the files that this process has left there."""
        with baton.put_down(), self._turn:
            self._disconnect(waiting=True)
            self._console.close()

    def close(self) -> None:
        self.standing.closed = True
        with ExitStack() as stack:  # A place is given back whatever else fails.
            for each in (self._place, self._machine, self._console):
                if each:
                    stack.callback(each.close)
            self._disconnect(waiting=True)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Wait for the board. Meanwhile, and while it works, another test may use the host."""
        with baton.put_down():
            self.line.wait_for_my_turn()
            with self._turn, self._lock:
                yield

    @property
    def _way(self) -> Target:
        """The board as a target for SSH or ADB, with its reset command and its console."""
        provider = self._machine or self._place
        return provider.way_in() if provider else self.target

    @property
    def _can_reset(self) -> bool:
        return bool(self._machine or self._way.table.reset)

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
            if self._place:
                self._place.take(self.standing)
        # Wait before a reset: the board may be booting, or another run may be using it.
        if why := self._connect_within(self.target.table.boot_timeout * self._can_reset):
            self._reset_and_wait(why)
        with self._dead_if_lost():  # Only now, as two runs that read one port would split its text.
            self._console.open(self._way)

    def _recover(self, why: str) -> None:
        stage, self.stage = self.stage, None
        self.standing.check_open()
        before, table = self.connection, self.target.table
        self._disconnect(waiting=False)
        progress(f"{self.name}: {why}; connecting again")
        try:
            silent = self._connect_within(table.boot_timeout)
            if silent:
                self._reset_and_wait(silent)
        except Lost as error:
            if stage and (panic := _panic(kernel := self._console.since_mark())):
                raise BoardDown(stage, panic, kernel) from error
            raise (DiedInCase if stage else Lost)(f"{why}; {error}") from error
        rebooted, kernel = self.connection.lease.boot != before.lease.boot, ""
        with suppress(Broken):
            self.connection.end(before.token)
            earlier = f"{_EARLIER_BOOT} | tail -n {_KERNEL_LINES}" if rebooted else ":"
            kernel = self.connection.run(f"rm -rf {shlex.quote(str(before.work))}; {earlier}").text
        if not (stage and rebooted):
            return
        kernel += self._console.since_mark()
        if panic := _panic(kernel):
            how = panic
        elif silent:
            how = Ended(Status.TIMEOUT, "the board froze, and had to be reset", cause="frozen")
        else:
            how = Ended(Status.CRASH, "the board rebooted", cause="reboot")
        raise BoardDown(
            stage, how, kernel or "The board keeps no log across a boot: see `console`.\n"
        )

    def _reset_and_wait(self, why: object) -> None:
        with self._dead_if_lost():
            self.standing.check_open()
            if isinstance(why, NoWayThere) or not self._can_reset:
                raise Lost(f"it cannot be reached: {why}")
            progress(f"{self.name}: {why}; resetting it")
            (self._machine.reset if self._machine else self._run_reset)()
        self._disconnect(waiting=False)  # After the reset, or another run could take the lease.
        seconds = self.target.table.boot_timeout
        if silence := self._connect_within(seconds):
            with self._dead_if_lost():
                raise Lost(f"it is not back {seconds:g} s after its reset: {silence}")

    def _run_reset(self) -> None:
        launch = Launch(self._way.table.reset, os.environ, self.target.root)
        with closing(Log(self._folder / "reset.log")) as log, Process(launch, log) as process:
            process.limit(Limits(max(self.target.table.boot_timeout, 60)))
            try:
                code = process.wait()
            except Ended as error:
                raise Lost(f"its reset command failed: {error.detail}") from error
            if code:
                raise Lost(f"its reset command exited with {code}: {last_words(log.text())}")

    def _connect_within(self, seconds: float) -> Broken | None:
        """Try to connect for `seconds`. Return the last failure, or None on success."""
        deadline = clock().now() + seconds
        while True:
            suspensions = clock().suspensions()
            try:
                with self._dead_if_lost():
                    self.standing.check_open()
                    link = self._link()
                    (self._folder / "reached").touch()
                    self._connection = Connection(link, self.target, self._run, self.standing)
                return None
            except Broken as error:
                # A timeout does not count if this process was suspended meanwhile.
                if clock().now() >= deadline and clock().suspensions() == suspensions:
                    return error
            time.sleep(0.5)

    def _link(self) -> Link:
        target = self._way
        if target.table.kind == "adb":
            from nngate.boards.adb import AdbLink

            return AdbLink(target)
        from nngate.boards.ssh.link import SshLink

        return SshLink(target, (self._folder / "reached").exists())

    def _disconnect(self, *, waiting: bool) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close(waiting=waiting)
        self.cleanup.close()
        self.kept.clear()

    @contextmanager
    def _dead_if_lost(self) -> Iterator[None]:
        try:
            yield
        except Lost as error:
            self.standing.check_open()
            if isinstance(error, Misconfigured):
                (self._folder / "misconfigured").touch()
            raise Lost(self.retire(error)) from error


def _panic(kernel: str) -> Ended | None:
    for line in kernel.splitlines():
        if "Kernel panic" in line:
            return Ended(Status.CRASH, f"the board went down: {one_line(line)}", cause="panic")
    return None
