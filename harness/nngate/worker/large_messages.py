"""Passes large messages through a file, when the host and the worker share a disk.

Only a short note goes through the relay, which would copy the message several times.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any

import numpy as np

from nngate.worker import wire

_NOTE = wire.encode("parked")
_LARGE = 1 << 20
_MAPPED = 64 << 20  # Each memory map holds a file descriptor, so map only huge files.


def frame_for(message: Any, file: str) -> bytes:
    """Return the frame to send: the message itself, or a note that it is in `file`.

    A large message goes into `file`, if one is given and can be written.
    """
    pieces = wire.pieces(message)
    if file and sum(map(len, pieces)) >= _LARGE:
        try:
            with open(file, "wb") as stream:
                stream.writelines(pieces)
            return _NOTE
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(file)
    return b"".join(pieces)


def message_of(frame: bytes, file: str, lazily: bool = False) -> Any:
    """Decode a frame, or the file that it refers to. With `lazily`, memory-map a huge file."""
    if frame != _NOTE:
        return wire.decode(frame)
    with open(file, "rb") as stream:
        os.unlink(file)
        if lazily and os.fstat(stream.fileno()).st_size >= _MAPPED:
            import mmap  # A board's small Python may lack it.

            return wire.decode(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))
        return wire.decode(np.fromfile(stream, np.uint8))
