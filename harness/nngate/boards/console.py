"""A board's serial console: a file that something else writes, a port, or a pyserial URL."""

import fcntl
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from nngate.boards.link import GLANCE, Misconfigured
from nngate.config.targets import Target
from nngate.errors import one_line

_LONGEST = 1 << 18  # Bytes that are kept for one test.
_REOPEN_SECONDS = 0.2


class Console:
    """One process of a run copies the port into a file in `folder`, which all of them read."""

    def __init__(self, folder: Path) -> None:
        self._copy = folder / "serial.log"
        self._file: Path | None = None
        self._start = 0
        self._reader = ExitStack()

    def open(self, target: Target) -> None:
        """Raises Misconfigured if the port cannot be opened."""
        name = target.table.console
        if self._file or not name:
            return
        path = target.located(name)
        if "://" in name or path.is_char_device() or path.is_relative_to("/dev"):
            self._read_port(name if "://" in name else str(path), target.table.baud)
            path = self._copy
        self._file = path

    def mark(self) -> None:
        with suppress(OSError):
            self._start = 0
            self._start = self._file.stat().st_size if self._file else 0

    def since_mark(self) -> str:
        if self._file is None:
            return ""
        with suppress(OSError), self._file.open("rb") as file:
            size = file.seek(0, 2)
            start = self._start if size >= self._start else 0  # Its writer may have begun anew.
            file.seek(max(start, size - _LONGEST))
            return file.read().decode(errors="replace").replace("\r", "")
        return ""

    def close(self) -> None:
        self._file = None
        self._reader.close()

    def _read_port(self, name: str, baud: int) -> None:
        import serial

        copy = self._reader.enter_context(self._copy.open("ab", buffering=0))
        try:
            fcntl.flock(copy, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        try:
            port = serial.serial_for_url(name, baud, timeout=GLANCE)
        except (OSError, ValueError) as error:
            raise Misconfigured(f"its console cannot be opened: {one_line(error)}") from error
        stop = threading.Event()
        thread = threading.Thread(target=_copy, args=(port, copy, stop), daemon=True)
        thread.start()
        self._reader.callback(thread.join, 5)
        self._reader.callback(stop.set)


def _copy(port: Any, copy: IO[bytes], stop: threading.Event) -> None:
    """A USB port goes away when its board loses power, so it is opened again."""
    while not stop.is_set():
        try:
            if not port.is_open:
                port.open()
            copy.write(port.read(max(1, port.in_waiting)))
        except (OSError, ValueError):
            port.close()
            stop.wait(_REOPEN_SECONDS)
    port.close()
