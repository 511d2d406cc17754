"""One leased connection to a board, on which commands are run and files are moved."""

import hashlib
import re
import shlex
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from nngate.boards.lease import Lease, Standing
from nngate.boards.link import GLANCE, Broken, LabFault, Link
from nngate.config.targets import Target
from nngate.errors import Lost
from nngate.processes.log import last_words
from nngate.processes.process import clock

# Both SSH and ADB can report success, or a signal, for a link that merely broke.
_END = re.compile(rb"\x01nngate-end (\d+)\n")
_START = b"\x01nngate-start\n"


class Full(LabFault):
    """The board's disk is full."""


class Call:
    """A command that is running on the board."""

    def __init__(
        self, link: Link, lease: Lease, script: str, on_error: Callable[[bytes], object]
    ) -> None:
        lease.check()
        self._channel = link.open(f"{script}\nprintf '\\001nngate-end %s\\n' $? >&2")
        self._lease, self._on_error, self._tail = lease, on_error, b""
        self.output = bytearray()
        self.code: int | None = None
        self.drained = False

    def pump(self, seconds: float = GLANCE) -> bool:
        """Read the available output, and return whether there was any."""
        streams = self._channel.read(seconds)
        if streams is None:
            if self.code is None:
                raise Broken("the connection was closed")
            self.drained = True
            return False
        if not any(streams):
            self._lease.check()
            return False
        self._lease.heard = clock().now()
        self.output += streams[0]
        if streams[1]:
            self._tail = self._tail[-32:] + streams[1]
            if found := _END.search(self._tail):
                self.code = int(found[1])
            self._on_error(_END.sub(b"", streams[1]))
        return True

    def send(self, data: bytes, on_wait: Callable[[], None]) -> bool:
        """Write to the command's stdin. Return False if it ended before reading all the data."""
        rest = memoryview(data)
        while rest and self.code is None:
            try:
                sent = self._channel.send(rest)
            except Broken:
                while self.code is None:  # This raises again, unless the command has ended.
                    self.pump()
                    on_wait()
                break
            rest = rest[sent:]
            if sent:
                self._lease.heard = clock().now()
            else:
                self.pump(0)
                on_wait()
        return not rest

    def end_input(self) -> None:
        with suppress(Broken):  # The command may have ended already.
            self._channel.end_input()

    def close(self) -> None:
        self._channel.close()


@dataclass(frozen=True)
class Reply:
    code: int
    output: bytes
    complaint: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Connection:
    def __init__(self, link: Link, target: Target, run: str, standing: Standing) -> None:
        self.token = f"{run}.{uuid.uuid4().hex[:8]}"
        self._link, self._patience = link, target.table.patience
        try:
            self.lease = Lease(link, target, run, self.token, standing)
        except BaseException:
            link.close()
            raise
        self.work = PurePosixPath(self.lease.work)

    def close(self, *, waiting: bool) -> None:
        self.lease.release(waiting=waiting)
        self._link.close()

    def call(self, script: str, on_error: Callable[[bytes], object]) -> Call:
        return Call(self._link, self.lease, script, on_error)

    def run(self, script: str, data: Iterable[bytes] | None = None) -> Reply:
        """Run one of nngate's own short shell commands, and wait for its reply."""
        complaint, idle = bytearray(), clock().now()

        def check_timeout() -> None:
            if clock().now() - idle > 4 * self._patience:
                raise Broken(f"a shell command had no answer in {4 * self._patience:g} s")

        # Marks the end of a login script's output.
        whole = f"printf '\\001nngate-start\\n'\n{script}"
        # A command that reads no input may end at once. paramiko could then send EOF after it has
        # closed the channel, which makes dropbear drop the whole connection.
        whole = f"exec </dev/null\n{whole}" if data is None else whole
        with closing(self.call(whole, complaint.extend)) as call:
            for piece in data or ():
                idle = clock().now()
                if not call.send(piece, check_timeout):
                    break
            if data is not None:
                call.end_input()
            idle = clock().now()
            while not call.drained:
                idle = clock().now() if call.pump() else idle
                check_timeout()
            output = bytes(call.output).partition(_START)[2]
            return Reply(call.code or 0, output, last_words(complaint.decode(errors="replace"), 2))

    def put(self, source: Path | bytes, place: PurePosixPath, runnable: bool = False) -> None:
        file, folder = (shlex.quote(str(each)) for each in (place, place.parent))
        summed = hashlib.new(self._hash or "sha256")

        def summing() -> Iterator[bytes]:
            for piece in _pieces(source):
                summed.update(piece)
                yield piece

        steps = [f"mkdir -p {folder}", f"cat >{file}", *[f"chmod +x {file}"] * runnable]
        reply = self.run(
            " && ".join([*steps, *[f"{self._hash}sum <{file}"] * bool(self._hash)]), summing()
        )
        if reply.code:
            raise unwritten(place, reply.complaint)
        found = reply.text.split()[0] if self._hash else hashlib.sha256(self.get(place)).hexdigest()
        if found != summed.hexdigest():
            raise Broken(f"{place.name} arrived damaged")

    def get(self, place: PurePosixPath) -> bytes:
        reply = self.run(f"cat {shlex.quote(str(place))}")
        if reply.code:
            raise Lost(f"{place} cannot be read there: {reply.complaint}")
        return reply.output

    def end(self, token: str) -> None:
        """Kill every process that has the token in its environment, whatever its parent is."""
        each = f"for f in {_environs(token)}; do f=${{f#/proc/}}; kill -9 ${{f%/environ}}; done"
        self.run(f"{each}; {each}")

    def memory_of(self, token: str) -> int:
        """Return the RSS, in bytes, of the largest process that has the token.

        A sum would count the pages that forked processes share more than once.
        """
        text = self.run(
            f"for f in {_environs(token)}; do grep VmRSS ${{f%environ}}status; done"
        ).text
        return 1024 * max(map(int, re.findall(r"(\d+) kB", text)), default=0)

    def oom_kills(self) -> int:
        """Return the number of OOM kills. Kernels before 4.13 have no counter, so use dmesg."""
        reply = self.run("grep '^oom_kill ' /proc/vmstat || dmesg | grep -c 'Killed process'")
        return int(next(iter(re.findall(r"\d+", reply.text)), 0))

    @cached_property
    def _hash(self) -> str | None:
        found = self.run("command -v sha256sum || command -v md5sum").text
        return next((name for name in ("sha256", "md5") if f"{name}sum" in found), None)


def _pieces(source: Path | bytes) -> Iterator[bytes]:
    size = 1 << 20
    if isinstance(source, bytes):
        yield from (source[start : start + size] for start in range(0, len(source), size))
        return
    with source.open("rb") as file:
        while piece := file.read(size):
            yield piece


def unwritten(place: PurePosixPath, why: str) -> Lost:
    if "No space left" in why or "quota exceeded" in why:
        return Full(f"the board's disk is full: {place.name} does not fit")
    return Lost(f"{place} cannot be written there: {why}")


def _environs(token: str) -> str:
    return f"$(grep -ls NNGATE_PROCESS={token}. /proc/[0-9]*/environ)"
