"""The figures of the timed tests, as a table."""

from collections.abc import Iterator, Sequence

from nngate.errors import one_line
from nngate.judge import latency
from nngate.report.summary import names_its_framework, subject
from nngate.results import Result, Timing

_SHOWN = ("p50", "p90", "p99", "first_run", "load", "convert", "memory", "artifact")


def rows(results: Sequence[Result]) -> list[list[str]]:
    """The table's rows, heading first. Empty columns are left out."""
    cells = [_cells(result, result.timing) for result in results if result.timing]
    names = list(dict.fromkeys(name for row in cells for name in row))
    return [names, *([row.get(name, "") for name in names] for row in cells)] if cells else []


def _cells(result: Result, timing: Timing) -> dict[str, str]:
    measured = latency.figures(result.latency_ms or {}, timing)
    shown = _SHOWN if "p50" in measured else measured
    batch = f" batch {result.batch}" * (result.batch not in (None, 1))
    made_by = f"{result.framework} " * names_its_framework(result)
    found = timing.against
    return {
        "latency": f"{one_line(result.case)}{batch}  {made_by}{subject(result)}",
        **{n.replace("_", " "): latency.show(n, measured[n]) for n in shown if n in measured},
        **{
            "items/s" + f" ×{count}" * (count > 1): f"{rate:,.{0 if rate >= 100 else 1}f}"
            for count, rate in timing.throughput.items()
        },
        **(
            {f"÷ {found.toolchain}": f"{found.ratio:.2f} ({found.low:.2f} to {found.high:.2f})"}
            if found
            else {}
        ),
    }


def remarks(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        if sign := result.timing and result.timing.throttled:
            yield f"{one_line(result.case)} was throttled on {result.target}: {sign}"
