"""Reads what native code prints."""

from __future__ import annotations

import os
import tempfile
import traceback
from signal import Signals
from typing import IO, Callable

from nngate.worker import log_marks


class Failed(RuntimeError):
    """A program did not exit with 0."""

    def __init__(self, name: str, code: int, printed: str) -> None:
        last = printed.strip().rpartition("\n")[2]
        how = f"was killed by {Signals(-code).name}" if code < 0 else f"exited with {code}: {last}"
        super().__init__(f"{name} {how}")
        self.printed = printed


def printed_by(function: Callable[[], object]) -> str:
    """Call the function, and return what it wrote to standard output and standard error."""
    with tempfile.TemporaryFile() as file:
        log_marks.flush()
        before = [os.dup(1), os.dup(2)]
        try:
            _send_to(file)
            function()
        finally:
            log_marks.flush()
            for number, kept in enumerate(before, start=1):
                os.dup2(kept, number)
                os.close(kept)
        return _text(file)


def run_apart(name: str, main: Callable[[], int | None]) -> str:
    """Run a program's `main` in a fork, so that it leaves no state behind. Return its output."""
    with tempfile.TemporaryFile() as file:
        log_marks.flush()
        child = os.fork()
        if not child:
            _send_to(file)
            os._exit(_exit_code(main))
        status, text = os.waitpid(child, 0)[1], _text(file)
    log_marks.write(text)
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    if code:
        raise Failed(name, code, text)
    return text


def _exit_code(main: Callable[[], int | None]) -> int:
    try:
        return main() or 0
    except SystemExit as end:
        return int(bool(end.code))
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        log_marks.flush()


def _send_to(file: IO[bytes]) -> None:
    os.dup2(file.fileno(), 1)
    os.dup2(file.fileno(), 2)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
