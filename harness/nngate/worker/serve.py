"""Answers requests by calling an adapter."""

from __future__ import annotations

import faulthandler
import functools
import os
import platform
import sys
import traceback
import types
from typing import Any, BinaryIO, Iterator, Sequence

from nngate.worker import cpu, large_messages, log_marks, wire
from nngate.worker.adapter import Toolchain, Unavailable, Unsupported
from nngate.worker.relay import GREETING, REPORT, frames, relay
from nngate.worker.stages import Stages
from nngate.worker.timing import keep_to

_STAGES = ("convert", "load", "run", "repeat")


def main(mode: str, adapter_file: str, file: str = "", *, remote: bool = False) -> None:
    """Serve requests in one of three modes.

    `fork` imports the adapter in each new worker. `preload` imports it once, before the workers are
    forked. In both, `file` carries large messages. `replay` serves the requests recorded in `file`
    in this process, for a debugger to watch. On a board, `remote` is true.
    """
    if mode == "replay":
        with open(file, "rb") as requests, open(os.devnull, "wb") as replies:
            _serve(adapter_file, "", False, requests, replies, replies)
        log_marks.write(log_marks.SURVIVED)
        return
    requests, replies = _private_channel()
    replies.write(GREETING)
    replies.flush()
    if mode == "preload":
        _adapter_class(adapter_file)
    relay(requests, replies, functools.partial(_serve, adapter_file, file, remote), remote)


def _private_channel() -> tuple[Any, Any]:
    """Move the protocol off standard input and output, where one native printf would ruin it."""
    channel = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return channel


@functools.lru_cache(maxsize=None)
def _adapter_class(file: str) -> Any:
    module = sys.modules["nngate_adapter"] = types.ModuleType("nngate_adapter")
    module.__file__ = file
    with open(file, "rb") as source:  # Not imported, so that no bytecode is left beside it.
        exec(compile(source.read(), file, "exec", dont_inherit=True), vars(module))
    return module.Adapter


def _serve(
    adapter_file: str,
    file: str,
    remote: bool,
    requests: BinaryIO,
    replies: BinaryIO,
    early: BinaryIO,
) -> None:
    """Serve requests. Each is a list of calls, which are answered until one fails."""
    faulthandler.enable()
    served: Any = None
    value: Any
    incoming = frames(requests)
    for frame in incoming:
        try:
            calls = large_messages.message_of(frame, file)
        except OSError as error:
            lost = Unavailable(f"the worker cannot read its request: {error}")
            replies.write(wire.encode(_failure(lost)))
            replies.flush()
            continue
        while calls:
            call, arguments = calls.pop(0)
            try:
                if call == "start":
                    served = _started(adapter_file, **arguments)
                    value = {**served.describe(), "python": platform.python_version()}
                    value[cpu.KEY] = cpu.kind()
                else:
                    if call in _STAGES:
                        log_marks.write(log_marks.STAGE + call)
                    value = getattr(served, call)(**arguments)
                reply = large_messages.frame_for({"value": value}, "" if calls else file)
            except Exception as error:
                reply, calls = wire.encode(_failure(error)), []
            value = arguments = None  # They would count against the next case's memory.
            stream = early if calls else replies
            stream.write(reply)
            stream.flush()
            if remote and calls and call == "load":  # The next stage may take the board down.
                replies.write(REPORT)
                replies.flush()
                next(incoming)


def _started(
    adapter_file: str,
    converts_only: bool = False,
    is_timed: bool = False,
    cpus: Sequence[int] = (),
    **arguments: Any,
) -> Any:
    if cpus:
        keep_to(cpus)
    adapter = _adapter_class(adapter_file)(**arguments)
    if not isinstance(adapter, Toolchain):
        return adapter
    adapter.converts_only, adapter.is_timed = converts_only, is_timed
    return Stages(adapter)


def _failure(error: Exception) -> dict[str, str]:
    for each in _chain(error):
        # Log the causes too: an adapter may raise only the last line of a vendor's long message.
        if each is not error and str(error) not in str(each):
            log_marks.write(str(each))
        # Log the captured output of a program that the adapter ran.
        for output in (getattr(each, name, None) for name in ("stdout", "stderr")):
            if output and isinstance(output, (str, bytes)):
                log_marks.write(
                    output if isinstance(output, str) else output.decode(errors="replace")
                )
    log_marks.write(f"{log_marks.RAISED}\n{traceback.format_exc()}".rstrip())
    if isinstance(error, Unsupported):
        return {"failed": "unsupported", "message": str(error), "what": error.what}
    if isinstance(error, Unavailable) or _program_is_missing(error):
        return {"failed": "lost", "message": str(error)}
    status = "oom" if isinstance(error, MemoryError) else "error"
    return {"failed": status, "message": str(error).strip() or type(error).__name__}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from."""
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _program_is_missing(error: Exception) -> bool:
    innermost = traceback.extract_tb(error.__traceback__)[-1:]
    not_started = isinstance(error, OSError) and [f.name for f in innermost] == ["_execute_child"]
    return not_started or getattr(error, "returncode", None) in (126, 127)
