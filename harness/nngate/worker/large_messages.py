"""Lets a large message bypass the pipes, where the host and the worker share a disk.

It is left in a file, and only a note goes through the relay, which would copy it several times.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any

import numpy as np

from nngate.worker import wire

_NOTE = wire.encode("parked")
_PARKED = 1 << 20
_MAPPED = 64 << 20  # A mapping holds a descriptor, so there must not be many.


def frame_for(message: Any, file: str) -> bytes:
    """Without a `file`, or if that cannot be written, the frame holds the message itself."""
    pieces = wire.pieces(message)
    if file and sum(map(len, pieces)) >= _PARKED:
        try:
            with open(file, "wb") as stream:
                stream.writelines(pieces)
            return _NOTE
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(file)
    return b"".join(pieces)


def message_of(frame: bytes, file: str, lazily: bool = False) -> Any:
    """`lazily`, the tensors of a very large one are read only as they are used."""
    if frame != _NOTE:
        return wire.decode(frame)
    with open(file, "rb") as stream:
        os.unlink(file)
        if lazily and os.fstat(stream.fileno()).st_size >= _MAPPED:
            import mmap  # A board's small Python may lack it.

            return wire.decode(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))
        return wire.decode(np.fromfile(stream, np.uint8))
