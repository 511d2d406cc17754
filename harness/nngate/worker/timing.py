"""Measures latency, throughput and peak memory on the target."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import time
from dataclasses import dataclass
from typing import Callable, Sequence

from nngate.worker.adapter import Unavailable

Inference = Callable[[], object]
_KEPT = 2000


@dataclass(frozen=True)
class Sampling:
    """The duration and number of runs of a timing measurement."""

    warmup: float
    seconds: float
    runs: int  # The minimum, however long the runs take.
    requests: Sequence[int] = ()  # The numbers of parallel requests to measure throughput at.


def durations(infer: Inference, how: Sampling) -> list[float]:
    """The seconds of each run after the warm-up, evenly thinned if there are thousands."""
    _repeat(infer, how.warmup, 1)
    return thinned(_repeat(infer, how.seconds, how.runs))


def thinned(samples: list[float]) -> list[float]:
    return samples[:: -(-len(samples) // _KEPT) or 1]


def runs_per_second(requests: Sequence[Inference], how: Sampling) -> float:
    """Return the throughput, with each request repeated in its own thread."""
    from concurrent.futures import ThreadPoolExecutor  # It would slow every worker's start.

    def together(seconds: float) -> int:
        return sum(pool.map(lambda infer: len(_repeat(infer, seconds, 1)), requests))

    with ThreadPoolExecutor(len(requests)) as pool:
        together(how.warmup)
        began = time.perf_counter()
        return together(how.seconds / 2) / (time.perf_counter() - began)


def _repeat(infer: Inference, seconds: float, runs: int) -> list[float]:
    found: list[float] = []
    now = time.perf_counter()
    deadline = now + seconds
    while now < deadline or len(found) < runs:
        began = time.perf_counter()
        infer()
        now = time.perf_counter()
        found.append(now - began)
    return found


def keep_to(cpus: Sequence[int]) -> None:
    """Pin this thread to `cpus`. Threads that start later inherit the setting."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, cpus)
    if os.sched_getaffinity(0) != set(cpus):
        raise Unavailable(f"it cannot have the CPUs {','.join(map(str, cpus))} there")


def forget_peak_memory() -> None:
    gc.collect()
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")


def peak_memory() -> int | None:
    with contextlib.suppress(OSError), open("/proc/self/status") as file:
        found = re.search(r"VmHWM:\s*(\d+) kB", file.read())
        return int(found.group(1)) * 1024 if found else None
    return None
