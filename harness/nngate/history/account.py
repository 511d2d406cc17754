"""The content of history.json, and its summary for the terminal."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nngate import __version__
from nngate.errors import one_line
from nngate.history import statuses, trends
from nngate.history.statuses import Change
from nngate.history.table import ABSENT, LATENCY, Table
from nngate.history.trends import Move
from nngate.report.summary import by_version
from nngate.results import Status

FORMAT = 1
Item = dict[str, Any]
_SHOWN = 8


@dataclass(frozen=True)
class Account:
    table: Table
    moves: list[Move]  # The largest first, as in `stored`.
    stored: dict[str, Any]


def of(table: Table) -> Account:
    found = statuses.examine(table)
    moves = sorted(
        trends.moves(table),
        key=lambda m: (table.series[m.series].metric != LATENCY, -abs(_share(m) or 1e9)),
    )
    stored = {
        "format": FORMAT,
        "nngate": __version__,
        "runs": [_run(table, number) for number in range(len(table.runs))],
        "tests": len(table.tests),
        "regressions": _changes(table, found.failing),
        "fixed": _changes(table, found.mended),
        "flaky": [
            {**_test(table, f.test), "failures": f.failures, "runs": f.runs, "changes": f.changes}
            for f in sorted(found.flaky, key=lambda f: -f.changes)
        ],
        "steps": [_move(table, move) for move in moves if not move.is_drift],
        "drifts": [_move(table, move) for move in moves if move.is_drift],
        "always_failing": [_test(table, test) for test in found.always_failing],
        "untested": [_test(table, test) for test in found.untested],
        "remarks": table.remarks,
    }
    return Account(table, moves, stored)


def _run(table: Table, number: int) -> Item:
    run, present = table.runs[number], table.results[:, number] != ABSENT
    counts = np.bincount(table.results[present, number], minlength=len(table.kinds))
    kinds = list(zip(table.kinds, map(int, counts), strict=True))
    untested = sum(n for (status, _), n in kinds if status in (Status.LOST, Status.INVALID))
    labels = {table.builds[n].toolchain for n in np.unique(table.made_by[present, number])}
    return {
        "run": run.name,
        "started": run.about.started and run.about.started.isoformat(),
        "toolchains": sorted(labels, key=by_version),
        "exit_code": run.about.exit_code,
        "tests": int(present.sum()),
        "failing": sum(n for kind, n in kinds if statuses.fails(*kind)) - untested,
        "untested": untested,
    }


def _test(table: Table, test: int) -> Item:
    key = table.tests[test]
    return {"case": key.case, "setting": key.setting}


def _changes(table: Table, changes: list[Change]) -> list[Item]:
    """The latest first."""

    def item(change: Change) -> Item:
        test, since = change.test, change.since
        now, before = (table.kinds[table.results[test, n]][0] for n in (change.last, change.before))
        told = (table.details.get((test, n)) for n in range(change.last, -1, -1))
        return {
            **_test(table, test),
            "status": now,
            "detail": next((each for each in told if each is not None), ""),
            "was": before,
            **_between(table, test, change.before, since),
            "last_run": table.runs[change.last].name,
        }

    return [item(change) for change in sorted(changes, key=lambda change: -change.since)]


def _between(table: Table, test: int, before: int, since: int) -> Item:
    """The two runs, and what nngate can see to differ between them for this test."""
    old, new = (table.builds[table.made_by[test, run]] for run in (before, since))
    then, now = dict(old.versions), dict(new.versions)
    pairs = [(old.toolchain, new.toolchain), (old.framework, new.framework)]
    pairs += (
        (f"{name} {then[name]}", now[name])
        for name in now
        if name in then and name != "version" and then[name] != now[name]
    )
    changed = [f"{a} → {b}" for a, b in pairs if a != b]
    if (
        not changed
        and "" not in (old.fingerprint, new.fingerprint)
        and old.fingerprint != new.fingerprint
    ):
        changed.append("the toolchain's files")
    if table.definitions[test, before] != table.definitions[test, since]:
        changed.append("the case itself")
    return {
        "first_run": table.runs[since].name,
        "release": new.toolchain,
        "run_before": table.runs[before].name,
        "release_before": old.toolchain,
        "changed": changed,
    }


def _share(move: Move) -> float | None:
    return (move.after - move.before) / abs(move.before) if move.before else None


def _move(table: Table, move: Move) -> Item:
    series = table.series[move.series]
    between = _between(table, series.test, move.before_run, move.run)
    if move.is_drift:
        ends = {"first_run": between["run_before"], "last_run": between["first_run"]}
        between = {**ends, "changed": between["changed"]}
    return {
        **_test(table, series.test),
        "metric": series.metric,
        "machine": series.machine,
        "before": move.before,
        "after": move.after,
        "change": _share(move),
        **between,
    }


def in_words(table: Table, move: Move) -> str:
    item = _move(table, move)
    share = "" if item["change"] is None else f" ({item['change']:+.1%})"
    figures = f"from {move.before:.4g} to {move.after:.4g}{share}"
    if move.is_drift:
        when = f"between {item['first_run']} and {item['last_run']}"
        return f"{item['metric']} drifts {figures} {when}"
    return f"{item['metric']} steps {figures} in {item['first_run']}, with {cause(item)}"


def cause(item: Item) -> str:
    return "; ".join(item["changed"]) or f"{item['release']} as before"


def by_first_run(items: list[Item]) -> dict[tuple[str, str], list[Item]]:
    """Changes by the run in which they came, and what came with them."""
    groups = defaultdict(list)
    for item in items:
        groups[item["first_run"], cause(item)].append(item)
    return groups


def headline(found: Account) -> str:
    stored = found.stored
    counts = {
        "began to fail": len(stored["regressions"]),
        "flaky": len(stored["flaky"]),
        "steps or drifts": len(found.moves),
        "fixed": len(stored["fixed"]),
        "always failing": len(stored["always_failing"]),
        "untested": len(stored["untested"]),
    }
    told = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"{len(stored['runs'])} runs of {stored['tests']} tests: {told or 'all pass, steadily'}"


def lines(found: Account) -> Iterator[str]:
    stored, table = found.stored, found.table
    yield headline(found)
    for (run, with_what), items in list(by_first_run(stored["regressions"]).items())[:_SHOWN]:
        names = ", ".join(one_line(item["case"]) for item in items[:3]) + ", …" * (len(items) > 3)
        yield f"FAILING since {run}, with {with_what}: {names}"
    for item in stored["flaky"][:_SHOWN]:
        share = f"{item['failures']} of {item['runs']} runs"
        yield f"FLAKY {one_line(item['case'])}: it failed in {share}"
    for move in found.moves[:_SHOWN]:
        test = table.tests[table.series[move.series].test]
        yield f"TREND {one_line(test.case)}: {in_words(table, move)}"
    yield from (f"note: {remark}" for remark in stored["remarks"])
