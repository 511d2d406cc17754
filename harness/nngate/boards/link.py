"""The interface of a link to a board: start a shell command, and exchange data with it."""

from typing import Protocol

from nngate.errors import Lost

PIECE = 1 << 15  # Bytes per send. With more, paramiko copies the unsent rest many times.
GLANCE = 0.05
CONNECT_SECONDS = 10


class Broken(Exception):
    """The board does not answer. The cause may be the link or the board."""


class Evicted(Broken):
    """The run has lost its lease, and with it its processes and files on the board."""


class NoWayThere(Broken):
    """Something on the way does not answer, so a reset of the board would not help."""


class Misconfigured(Lost):
    """The board's address or login is wrong in the settings."""


class DiedInCase(Lost):
    """The board fell silent while it ran a case, and did not come back."""


class LabFault(Lost):
    """A failure of the link or the disk, which says nothing about the board's runtime."""


class Channel(Protocol):
    """The streams of one command.

    Methods return quickly (in about GLANCE seconds), and raise Broken when the link is down.
    """

    def send(self, data: memoryview) -> int:
        """Send a part of `data`, and return the number of bytes sent."""

    def end_input(self) -> None: ...

    def read(self, seconds: float) -> tuple[bytes, bytes] | None:
        """Return the new stdout and stderr data, or None once both have ended."""

    def close(self) -> None: ...


class Link(Protocol):
    """A transport to a board, such as SSH or ADB.

    The constructor raises Broken if a retry may work, and Lost if none can.
    """

    def open(self, script: str) -> Channel: ...

    def close(self) -> None: ...
