"""Marks in a worker's log, by which the host finds what the vendor printed in one stage."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

STAGE, RAISED = "nngate: stage ", "nngate: the adapter raised"
SURVIVED = "nngate: the worker lived to the end of the replay"
_LIBC = ctypes.CDLL(None)


def write(line: str) -> None:
    """Write a line to the log, after flushing the output of Python and of native code."""
    flush()
    with contextlib.suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))


def flush() -> None:
    with contextlib.suppress(OSError, ValueError):  # The vendor may have closed the stream.
        sys.stdout.flush()
        sys.stderr.flush()
        _LIBC.fflush(None)
