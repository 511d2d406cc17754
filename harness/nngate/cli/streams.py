"""Standard output and error. A closed stream must not change the verdict."""

import errno
import io
import sys
from typing import Any


class _Forgiving(io.FileIO):
    """A stream that drops output once nobody reads it, as after `| head` or a closed terminal."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(data)


def make_forgiving() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            raw = _Forgiving(stream.fileno(), "w", closefd=False)
            by_line = stream.line_buffering or stream.write_through
            text = io.TextIOWrapper(
                io.BufferedWriter(raw), stream.encoding, "backslashreplace", line_buffering=by_line
            )
            setattr(sys, name, text)
