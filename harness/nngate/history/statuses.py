"""Finds the run at which a test began to fail or was mended, and the tests that are flaky."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nngate.history.table import ABSENT, Table
from nngate.results import Status, Verdict

_NO_ANSWER = (Status.LOST, Status.INVALID)


@dataclass(frozen=True)
class Change:
    """The run from which on a test has had its present state, and the tested run before that."""

    test: int
    before: int
    since: int
    last: int


@dataclass(frozen=True)
class Flaky:
    test: int
    failures: int
    runs: int
    changes: int


@dataclass(frozen=True)
class Findings:
    failing: list[Change]
    mended: list[Change]
    flaky: list[Flaky]
    always_failing: list[int]
    untested: list[int]  # Lost or invalid in the last run that has them.


def fails(status: Status, verdict: Verdict) -> bool:
    """Whether a tested result is bad. One that is noisier than its baseline has the status pass."""
    return not status.is_success or verdict in (Verdict.REGRESSION, Verdict.FLAKY)


def examine(table: Table) -> Findings:
    # The place ABSENT, which is -1, gets the last item.
    tested = np.array([*(s not in _NO_ANSWER for s, _ in table.kinds), False])[table.results]
    bad = np.array([*(fails(*kind) for kind in table.kinds), False])[table.results] & tested
    found = Findings([], [], [], [], list(_untested(table, tested)))
    for test in map(int, np.where(bad.any(axis=1))[0]):
        runs = [int(run) for run in np.where(tested[test])[0]]
        spans = [list(span) for _, span in groupby(runs, key=lambda run: bool(bad[test, run]))]
        failed = [span for span in spans if bad[test, span[0]]]
        flaky = _is_flaky(table, test, spans, failed)
        if flaky:
            found.flaky.append(Flaky(test, sum(map(len, failed)), len(runs), len(spans) - 1))
        if len(spans) == 1:
            if change := _change_of_status(table, test, runs):
                found.failing.append(change)
            else:
                found.always_failing.append(test)
            continue
        last, change = spans[-1], Change(test, spans[-2][-1], spans[-1][0], runs[-1])
        if last is not failed[-1]:
            found.mended.extend([change] * (not flaky))
        elif not flaky or _outlasts_chance(last, failed, len(runs)):
            found.failing.append(change)
    return found


def _untested(table: Table, tested: np.ndarray) -> Iterator[int]:
    present = table.results != ABSENT
    for test in np.where((present & ~tested).any(axis=1))[0]:
        if not tested[test, np.where(present[test])[0][-1]]:
            yield int(test)


def _is_flaky(table: Table, test: int, spans: list[list[int]], failed: list[list[int]]) -> bool:
    """Whether its result comes and goes with no change of the build or the case to explain it."""

    def build(run: int) -> tuple[int, int]:
        return int(table.made_by[test, run]), int(table.definitions[test, run])

    bad = [run for span in failed for run in span]
    if any(table.kinds[table.results[test, run]][1] is Verdict.FLAKY for run in bad):
        return True
    good = [run for span in spans if span not in failed for run in span]
    mixed = bool({*map(build, bad)} & {*map(build, good)})
    # With a new build for each run, as in a nightly, no build can show both results.
    each_new = len({*map(build, [*bad, *good])}) == len(bad) + len(good)
    lone = any(
        len(span) == 1 and span in failed and build(a[-1]) == build(span[0]) == build(b[0])
        for a, span, b in zip(spans, spans[1:], spans[2:], strict=False)
    )
    return lone or (len(spans) > 3 and mixed) or (len(spans) > 4 and each_new)


def _outlasts_chance(last: list[int], failed: list[list[int]], runs: int) -> bool:
    """Whether a flaky test has now failed for longer than its earlier rate would explain."""
    earlier = sum(map(len, failed)) - len(last)
    return bool(((earlier + 1) / (runs - len(last) + 2)) ** len(last) < 0.001)


def _change_of_status(table: Table, test: int, runs: list[int]) -> Change | None:
    """For a test that never passed: where its status last changed, as from refused to a crash."""
    spans = [list(s) for _, s in groupby(runs, lambda r: table.kinds[table.results[test, r]][0])]
    return Change(test, spans[-2][-1], spans[-1][0], runs[-1]) if len(spans) > 1 else None
