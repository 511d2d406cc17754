"""Runs a command, and ensures that nothing it starts outlives it or its owner.

    python supervise.py SOCKET-FD COMMAND...

The command is stopped when the owner's end of the socket closes, which happens however the owner
dies. Its exit code, negative for a signal, is written to the socket. This has to be a separate
process, because a thread cannot act while hung native code holds the GIL.
"""

from __future__ import annotations

import ctypes
import os
import resource
import select
import signal
import sys

NOT_STARTED = b"!"
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent dies, even after `setsid`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def exit_code(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def kill_descendants() -> None:
    """Kill this process's children, then the orphans that it adopts from them, until none lives."""
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        children = _children()
        if not children:
            return
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def _start(command: list[str], owner: int) -> int:
    child = os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two.
                signal.signal(number, signal.SIG_DFL)
            os.execvp(command[0], command)
        except OSError as error:
            os.write(owner, NOT_STARTED + f"{error.strerror}\n".encode())
        finally:
            os._exit(127)
    return child


def _supervise(owner: int, command: list[str]) -> None:
    os.set_inheritable(owner, False)
    adopt_orphans()
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    child = _start(command, owner)
    os.close(0)
    os.close(1)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            break
        if pid == 0:
            ready = select.select([owner, signals], [], [])[0]
            if owner in ready or set(os.read(signals, 256)) != {signal.SIGCHLD}:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
                break
    try:  # noqa: SIM105 (contextlib would slow every start)
        os.killpg(child, signal.SIGKILL)
    except OSError:
        pass
    kill_descendants()
    try:
        if pid == child:  # A command that was stopped from outside has not crashed.
            os.write(owner, f"{exit_code(status)}\n".encode())
    except OSError:
        pass


if __name__ == "__main__":
    _supervise(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # Exit fast: the owner is waiting, and there is nothing to clean up.
