"""Native backtraces, from running the crash again under gdb."""

import shutil
from dataclasses import replace
from pathlib import Path

from nngate.errors import Lost
from nngate.processes.log import Log
from nngate.processes.process import Ended, Launch, Limits, Process
from nngate.worker import log_marks

_SCRIPT = (
    "set startup-with-shell off",
    "set print thread-events off",
    "set disable-randomization off",
    "handle SIGPIPE nostop noprint pass",
)
# An early exit is a crash too, and its backtrace shows who called it.
_AT_EXIT = "catch syscall exit_group"
_NO_FRAMES = "The crash did not repeat under gdb, or was in a child process, which is not traced."
_SYMBOLS_SECONDS = 60


def available() -> bool:
    return shutil.which("gdb") is not None


def backtrace(launch: Launch, limits: Limits, scratch: Path, by_signal: bool) -> str:
    """Run the command under gdb, and return gdb's output.

    gdb always exits with 0, so only its output shows whether the crash repeated.
    """
    lines = (*_SCRIPT, *[_AT_EXIT] * (not by_signal), "run", "backtrace 100")
    script = [word for line in lines for word in ("-ex", line)]
    # `env` lets gdb start scripts as well as programs.
    gdb = ["gdb", "-nx", "-batch", "-iex", "set auto-load off", *script, "--args", "env"]
    env = {**launch.env, "DEBUGINFOD_URLS": ""}
    log = Log(scratch / "gdb.log")
    try:
        log.clear()
        with Process(replace(launch, command=[*gdb, *launch.command], env=env), log) as process:
            process.limit(Limits(limits.seconds * 3 + _SYMBOLS_SECONDS))
            process.wait()
        text = log.text()
    except (Ended, Lost) as error:
        text = f"{log.text()}\ngdb did not finish: {getattr(error, 'detail', error)}\n"
    finally:
        log.close()
    text = text.partition(log_marks.SURVIVED)[0]  # Later frames are those of an ordinary exit.
    return text if "\n#0 " in text else f"{_NO_FRAMES}\n\n{text}"
