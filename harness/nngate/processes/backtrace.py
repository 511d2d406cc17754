"""Native backtraces, from running the crash again under gdb."""

import shutil
from dataclasses import replace
from pathlib import Path

from nngate.errors import Lost
from nngate.processes.log import Log
from nngate.processes.process import Ended, Launch, Limits, Process

_SCRIPT = (
    "set startup-with-shell off",
    "set print thread-events off",
    "set disable-randomization off",
    "handle SIGPIPE nostop noprint pass",
    # An early exit is a crash too, and its backtrace shows who called it.
    "catch syscall exit_group",
    "run",
)
_SYMBOLS_SECONDS = 60


def available() -> bool:
    return shutil.which("gdb") is not None


def backtrace(launch: Launch, limits: Limits, scratch: Path) -> str:
    """Run the command under gdb, and return gdb's output.

    gdb always exits with 0, so only its output shows whether the crash repeated.
    """
    script = [word for line in (*_SCRIPT, "backtrace 100") for word in ("-ex", line)]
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
    return text if "\n#0 " in text else f"The crash did not repeat under gdb.\n\n{text}"
