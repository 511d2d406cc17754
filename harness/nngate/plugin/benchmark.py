"""Passes the timing samples from the target to pytest-benchmark.

Its own fixture would time this process instead, and is disabled under xdist.
"""

from dataclasses import asdict
from types import SimpleNamespace

import pytest

from nngate.results import Result


def add(config: pytest.Config, node_id: str, result: Result) -> None:
    session = getattr(config, "_benchmarksession", None)
    if session is None or result.timing is None or config.getoption("benchmark_disable"):
        return
    from pytest_benchmark.stats import Metadata

    about = {**asdict(result.timing), "status": result.status, "latency_ms": result.latency_ms}
    del about["samples_ms"]
    axes = ("case", "framework", "toolchain", "precision", "target", "batch")
    fixture = SimpleNamespace(
        name=result.id,
        # Without the version, so that --benchmark-compare pairs one release with the next.
        fullname=node_id.replace(result.toolchain, result.toolchain.partition("==")[0]),
        group=result.case,
        param=result.id,
        params={axis: getattr(result, axis) for axis in axes},
        extra_info=about,
        cprofile_stats=None,
        has_error=False,
    )
    entry = Metadata(fixture, 1, session.options)
    for milliseconds in result.timing.samples_ms:
        entry.update(milliseconds / 1000)
    session.benchmarks.append(entry)


def regressions(config: pytest.Config) -> list[str]:
    """Remove and return the failures of --benchmark-compare-fail.

    pytest-benchmark would otherwise raise them after the gate has given its answer.
    """
    found = getattr(getattr(config, "_benchmarksession", None), "performance_regressions", [])
    words = [f"pytest-benchmark: {name}: {why}" for name, why in found]
    found.clear()
    return words
