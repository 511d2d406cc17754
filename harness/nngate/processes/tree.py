"""The memory of a process's descendants."""

import contextlib
import time
from collections.abc import Callable, Iterable

import psutil

_TRUSTED = 10  # Seconds, after which an id that was seen may be another process's.


class ProcessTree:
    def __init__(self, head: int, strangers: Iterable[int]) -> None:
        """`strangers` were there before the head."""
        self._head = head
        self._belongs = dict.fromkeys(strangers, False)
        self._seen = time.monotonic()

    def uses_more(self, allowed: int) -> bool:
        members = self._members()

        def total(measure: Callable[[psutil.Process], int]) -> int:
            used = 0
            for pid in members:
                with contextlib.suppress(psutil.Error):
                    used += measure(psutil.Process(pid))
            return used

        def own_share(process: psutil.Process) -> int:
            info = process.memory_full_info()
            return int(getattr(info, "pss", info.rss))

        # RSS is cheap, but counts the pages that a fork shares once for each process.
        return total(lambda each: each.memory_info().rss) > allowed and total(own_share) > allowed

    def _members(self) -> list[int]:
        """Only a new process is asked for its parent. To ask all would take a tenth of a core."""
        alive, now = psutil.pids(), time.monotonic()
        known = self._belongs if now - self._seen < _TRUSTED else {}
        self._belongs, self._seen = {pid: known[pid] for pid in alive if pid in known}, now
        return [pid for pid in alive if self._descends(pid)]

    def _descends(self, pid: int) -> bool:
        if pid not in self._belongs:
            try:
                parent = psutil.Process(pid).ppid()
                self._belongs[pid] = parent == self._head or (parent > 1 and self._descends(parent))
                psutil.Process(parent or pid)  # If it has just died, its child is being adopted.
            except psutil.Error:
                self._belongs.pop(pid, None)
        return self._belongs.get(pid, False)
