"""Judges times: against a budget, or against another release's."""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from nngate.results import Timing
from nngate.units import show_duration, show_size

CONFIDENCE = 0.99
SIZES = ("memory", "artifact")


def summarised(samples: Sequence[float]) -> dict[str, float]:
    p50, p90, p99 = map(float, np.percentile(samples, [50, 90, 99]))
    spread = {"mean": statistics.fmean(samples), "min": min(samples), "max": max(samples)}
    return {"p50": p50, "p90": p90, "p99": p99, **spread}


def figures(latency_ms: Mapping[str, float], timing: Timing) -> dict[str, float]:
    """Every measured figure that a budget can limit, in milliseconds or bytes."""
    others = {
        "convert": timing.convert_ms,
        "load": timing.load_ms,
        "first_run": timing.first_run_ms,
        "memory": timing.peak_memory,
        "artifact": timing.artifact_size,
    }
    return {**latency_ms, **{name: x for name, x in others.items() if x is not None}}


def typical(latency_ms: Mapping[str, float]) -> float:
    """The typical latency: the median, else the mean, else the first figure reported."""
    for name in ("p50", "median", "mean", "avg"):
        if name in latency_ms:
            return latency_ms[name]
    return next(iter(latency_ms.values()), 0.0)


def show(figure: str, amount: float) -> str:
    return show_size(amount) if figure in SIZES else show_duration(amount)


def median_interval(ratios: Sequence[float]) -> tuple[float, float] | None:
    """The median's confidence interval, by the sign test. None if there are too few ratios.

    It assumes nothing of the noise, which on a shared machine comes in bursts and has long tails.
    """
    count, tail, dropped = len(ratios), 0, -1
    while (tail := tail + math.comb(count, dropped + 1)) / 2**count <= (1 - CONFIDENCE) / 2:
        dropped += 1
    ordered = sorted(ratios)
    return (ordered[dropped], ordered[-1 - dropped]) if dropped >= 0 else None
