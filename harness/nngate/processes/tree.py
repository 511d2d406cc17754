"""The memory of a process's descendants."""

import contextlib
import time
from collections.abc import Callable, Iterable

import psutil

_TRUSTED = 10  # Seconds. After that, a known pid may belong to a new process.


class ProcessTree:
    def __init__(self, root: int, earlier_pids: Iterable[int]) -> None:
        """`earlier_pids` existed before the process `root` started."""
        self._root = root
        self._belongs = dict.fromkeys(earlier_pids, False)
        self._last_scan = time.monotonic()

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
        """Return the descendants' pids.

        Only new pids have their parent looked up: all of them would take a tenth of a core.
        """
        alive, now = psutil.pids(), time.monotonic()
        known = self._belongs if now - self._last_scan < _TRUSTED else {}
        self._belongs, self._last_scan = {pid: known[pid] for pid in alive if pid in known}, now
        return [pid for pid in alive if self._descends(pid)]

    def _descends(self, pid: int) -> bool:
        if pid not in self._belongs:
            try:
                parent = psutil.Process(pid).ppid()
                self._belongs[pid] = parent == self._root or (parent > 1 and self._descends(parent))
                # Raises if the parent has just died; the child then gets a new one.
                psutil.Process(parent or pid)
            except psutil.Error:
                self._belongs.pop(pid, None)
        return self._belongs.get(pid, False)
