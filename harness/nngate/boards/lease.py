"""The host side of lease_guard.sh: takes and renews the lease, and detects a silent board."""

import getpass
import os
import platform
import shlex
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nngate.boards.link import GLANCE, Broken, Evicted, Link
from nngate.cache import progress, slug
from nngate.config.targets import Target
from nngate.errors import Lost, one_line
from nngate.processes.process import clock

EXPIRY = 60
_HEARTBEAT_SECONDS = 1.0
_CLEANUP_SECONDS = 15


def script_of(name: str, *arguments: object) -> str:
    """Return a command that runs a script from this folder.

    Comments are removed, because adb limits the length of a command.
    """
    lines = (line.strip() for line in Path(__file__).with_name(name).read_text().splitlines())
    text = "\n".join(line for line in lines if line and not line.startswith("#"))
    return shlex.join(["sh", "-c", text, "nngate", *map(str, arguments)])


@dataclass
class Standing:
    """How a run stands to one board, across its connections."""

    boards_held: int = 0  # Of the board's pool.
    patient: bool = False  # Whether to wait past `lease_wait`, as the pool has other boards.
    waits_for: str = ""  # The holder, while the run waits for the board.
    closed: bool = False

    def check_open(self) -> None:
        if self.closed:
            raise Lost("the run is over")


class Lease:
    def __init__(
        self, link: Link, target: Target, run: str, token: str, standing: Standing
    ) -> None:
        table, self._patience, self._standing = target.table, target.table.patience, standing
        self.rival_holds: int | None = None  # How many boards a run has that waits for this one.
        who = slug(f"{getpass.getuser()}-on-{platform.node()}-process-{os.getpid()}")
        self._channel = link.open(
            script_of("lease_guard.sh", table.folder, run, token, who, EXPIRY)
        )
        self._stdout, self._stderr = b"", b""
        self._fault: Broken | None = None
        self._stopping, self._asking = threading.Event(), threading.Lock()
        self._suspensions = clock().suspensions()  # The count at the last renewal.
        # Any traffic updates this, because a transfer may delay the heartbeats.
        self.heard = clock().now()
        try:
            self.boot, self.work = self._take(target).split(" ", 1)
            self.since, standing.waits_for = clock().now(), ""
        except BaseException:
            self._channel.close()
            raise
        self._thread = threading.Thread(target=self._renew, daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise Broken if the lease is known to be lost. After a suspension, find out first."""
        if self._fault or self._suspensions != clock().suspensions():
            self.confirm()

    def confirm(self) -> None:
        """Renew the lease now. Raise Broken unless the run has had the board to itself so far."""
        with self._asking:
            if self._fault:
                raise self._fault
            suspensions = clock().suspensions()
            try:
                state, rest = self._heartbeat()
                if state == "busy":
                    raise Evicted(f"its lease has passed to {one_line(rest)}")
                self.rival_holds = int(rest) if state == "wanted" and rest.isdecimal() else None
            except Broken as error:
                self._fault = error
                if self._suspensions != clock().suspensions():
                    self._fault = type(error)(f"this run was suspended, and {error}")
                raise self._fault from None
            self._suspensions = suspensions

    def release(self, *, waiting: bool) -> None:
        """Release the lease. With `waiting`, wait until the lease guard has cleaned up.

        The lease guard cleans up whenever its channel closes, even if nobody waits.
        """
        self._stopping.set()
        self._thread.join()
        deadline = clock().now() + _CLEANUP_SECONDS
        with suppress(Broken):
            if waiting and not self._fault:
                self._channel.end_input()
                while self._channel.read(GLANCE) and clock().now() < deadline:
                    pass
        self._channel.close()

    def _take(self, target: Target) -> str:
        deadline, told = clock().now() + target.table.lease_wait, False
        while True:
            state, rest = self._heartbeat()
            if state == "held":
                return rest
            if state == "unwritable":
                why = one_line(self._stderr.decode(errors="replace").strip().partition("\n")[0])
                full = "its disk is full, and " * ("No space left" in why)
                raise Lost(f"{full}{rest} cannot be written there ({why}): see the key `folder`")
            self._standing.check_open()
            self._standing.waits_for = one_line(rest) or "another run"
            if clock().now() >= deadline and not self._standing.patient:
                raise Lost(f"it is leased to {one_line(rest)}: see the key `lease_wait`")
            if not told:
                progress(f"waiting for {target.name}, which is leased to {one_line(rest)}")
                told = True
            time.sleep(_HEARTBEAT_SECONDS)

    def _renew(self) -> None:
        with suppress(Broken):  # `check` raises it again.
            while not self._stopping.wait(_HEARTBEAT_SECONDS):
                self.confirm()

    def _heartbeat(self) -> tuple[str, str]:
        self.heard, unsent = clock().now(), b"%d\n" % self._standing.boards_held
        while not self._stopping.is_set():
            with suppress(Broken):  # If the lease guard has ended, its last output may be unread.
                unsent = unsent and unsent[self._channel.send(memoryview(unsent)) :]
            if (streams := self._channel.read(GLANCE)) is None:
                words = one_line(self._stderr.decode(errors="replace"))
                raise Broken(f"the connection was closed{': ' * bool(words)}{words}")
            self._stdout += streams[0]
            self._stderr = (self._stderr + streams[1])[-2000:]
            # A login script may print something first.
            line, end, rest = self._stdout.partition(b"nngate ")[2].partition(b"\n")
            if end:
                self._stdout = rest
                state, _, more = os.fsdecode(line).partition(" ")
                if state == "evicted":
                    raise Evicted("its lease has ended, and its files on the board are gone")
                return state, more
            if clock().now() - self.heard > self._patience:
                raise Broken(f"no sign of life in {self._patience:g} s")
        return "", ""
