"""history.html, which is one file that needs no network, and history.json beside it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nngate.errors import one_line
from nngate.files import write_atomically
from nngate.history import account, plots, statuses
from nngate.history.account import Account
from nngate.history.table import LATENCY, SNR, Table
from nngate.history.trends import Move
from nngate.report import templates
from nngate.report.html import PAGE as REPORT_FILES
from nngate.report.html import script_hash, script_safe
from nngate.results import Status

PAGE, DATA = "history.html", "history.json"
_MOVING, _STEADY, _ROWS = 40, 20, 200


def write(out: Path, found: Account) -> None:
    table, stored, here = found.table, found.stored, Path(__file__).parent
    script = "".join(p.read_text("utf-8") for p in (REPORT_FILES / "kit.js", here / "history.js"))
    by_series: dict[int, list[Move]] = defaultdict(list)
    for move in found.moves:
        by_series[move.series].append(move)
    steady = [n for n in _worth_drawing(table) if n not in by_series]
    counts = [
        (role, [(n, run[name]) for n, run in enumerate(stored["runs"], start=1)])
        for role, name in (("figure", "failing"), ("doubt", "untested"))
    ]
    page = templates.render(
        here,
        "history.html.jinja",
        headline=account.headline(found),
        stored=stored,
        regressions=account.by_first_run(stored["regressions"]),
        fixed=account.by_first_run(stored["fixed"]),
        overview=plots.drawing(counts, len(table.runs), from_zero=True),
        moving=[_figure(table, n, moves) for n, moves in list(by_series.items())[:_MOVING]],
        undrawn=max(0, len(by_series) - _MOVING),
        steady=[_figure(table, n, []) for n in steady[:_STEADY]],
        steady_count=len(steady),
        rows=_ROWS,
        line=one_line,
        style=(REPORT_FILES / "report.css").read_text("utf-8"),
        script=script,
        script_hash=script_hash(script),
        data=script_safe({"runs": [run.name for run in table.runs], "tests": list(_strips(table))}),
    )
    write_atomically(out / DATA, f"{json.dumps(stored, indent=1)}\n".encode(), durable=False)
    write_atomically(out / PAGE, page.encode(), durable=False)


def _worth_drawing(table: Table) -> list[int]:
    """The series of latency, and then of accuracy in dB, that have a line to draw."""
    long = np.isfinite(table.figures).sum(axis=1) > 1
    return [
        number
        for metric in (LATENCY, SNR)
        for number, series in enumerate(table.series)
        if series.metric == metric and long[number]
    ]


def _figure(table: Table, number: int, moves: Sequence[Move]) -> dict[str, Any]:
    series, values = table.series[number], table.figures[number]
    points = [(int(n) + 1.0, float(values[n])) for n in np.where(np.isfinite(values))[0]]
    low, high = min(y for _, y in points), max(y for _, y in points)
    lines: list[tuple[str, plots.Points]] = [("figure", points)]
    for move in moves:
        if move.is_drift:
            lines.append(("mark", [(move.before_run + 1, move.before), (move.run + 1, move.after)]))
        else:
            lines.append(("mark", [(move.run + 1, low), (move.run + 1, high)]))
    key = table.tests[series.test]
    return {
        "case": key.case,
        "setting": ", ".join(filter(None, [key.setting, series.machine])),
        "words": [account.in_words(table, move) for move in sorted(moves, key=lambda m: m.run)]
        or [f"{series.metric}: no step beyond the noise"],
        "svg": plots.drawing(lines, len(table.runs)),
    }


def _strips(table: Table) -> Iterator[list[Any]]:
    """Each test, with its results as stretches of one status. Those that change come first."""
    words = [
        "worse" if status.is_success and statuses.fails(status, verdict) else status.value
        for status, verdict in table.kinds
    ]
    names = [*dict.fromkeys([*words, "absent"])]
    codes = np.array([*map(names.index, words), names.index("absent")])[table.results]
    starts = np.diff(codes, axis=1, prepend=-1) != 0
    good = np.isin(
        codes, [n for n, x in enumerate(names) if x in (Status.PASS, Status.COMPILED, "absent")]
    )
    share = good.mean(axis=1)
    for test in np.argsort(np.where(share == 1, 2, share == 0), kind="stable"):
        key, firsts = table.tests[test], np.where(starts[test])[0]
        stretches = [[int(run), names[codes[test, run]]] for run in firsts]
        yield [one_line(key.case), one_line(key.setting), stretches]
