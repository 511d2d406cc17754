"""A process's output log. When it grows too large, only its start and end are kept."""

import os
from contextlib import suppress
from pathlib import Path

from nngate.errors import one_line

_KEPT = 1 << 19  # Bytes from each end.
_ON_DISK = 32 << 20


class Log:
    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b", buffering=0)
        self._earlier = b""

    def fileno(self) -> int:
        return self._file.fileno()

    def clear(self) -> None:
        self._earlier = b""
        if os.fstat(self.fileno()).st_size:
            self._file.truncate(0)

    def trim(self) -> None:
        if os.fstat(self.fileno()).st_size > _ON_DISK:
            kept = self.read()
            self.clear()
            self._earlier = kept

    def read(self) -> bytes:
        size = os.fstat(self.fileno()).st_size
        whole = self._earlier + os.pread(self.fileno(), min(size, 2 * _KEPT), 0)
        if len(self._earlier) + size <= 2 * _KEPT:
            return whole
        last = self._earlier + os.pread(self.fileno(), _KEPT, max(0, size - _KEPT))
        return whole[:_KEPT] + b"\n[nngate left out the middle of this log]\n" + last[-_KEPT:]

    def text(self) -> str:
        return decoded(self.read())

    def close(self) -> None:
        self._file.close()


def decoded(log: bytes) -> str:
    """Decode each line as UTF-8, or else as GBK, which many vendors' tools write."""

    def text(line: bytes) -> str:
        for encoding in ("utf-8", "gbk"):
            with suppress(UnicodeDecodeError):
                return line.decode(encoding)
        return line.decode(errors="replace")

    try:
        return log.decode()
    except UnicodeDecodeError:
        return "\n".join(map(text, log.split(b"\n")))


def last_words(text: str, lines: int = 1) -> str:
    return one_line(" ".join([line for line in text.splitlines() if line.strip()][-lines:]))
