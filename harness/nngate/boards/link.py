"""All that nngate asks of a way to a board: to start a shell command, and talk to it."""

from typing import Protocol

from nngate.errors import Lost

PIECE = 1 << 15  # paramiko copies what is left of a larger send again and again.
GLANCE = 0.05
CONNECT_SECONDS = 10


class Broken(Exception):
    """The board does not answer. Whether it is the link, or the board, is yet to be found out."""


class Evicted(Broken):
    """The run has lost its lease, and with it its processes and files on the board."""


class LabFault(Lost):
    """The link or the disk stood in the way, which says nothing about the board's runtime."""


class Channel(Protocol):
    """Each method returns within a glance, and raises Broken."""

    def send(self, data: memoryview) -> int:
        """How much of it went."""

    def end_input(self) -> None: ...

    def read(self, seconds: float) -> tuple[bytes, bytes] | None:
        """What has come on standard output and error, or None once both have ended."""

    def close(self) -> None: ...


class Link(Protocol):
    """Making one raises Broken if it may work later, and Lost if it is refused."""

    def open(self, script: str) -> Channel: ...

    def close(self) -> None: ...
