"""The summary of a finished run, from which every report is made."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nngate.config.tools import options_tag
from nngate.errors import Exit, escaped, one_line
from nngate.formats.registry import FRAMEWORKS
from nngate.results import Result, Status, Verdict

ONE_SHARD = "this is one shard: the verdict is that of `nngate report` on them all"
_ENDINGS = {
    Exit.PASSED: "GATE PASSED",
    Exit.FAILED: "GATE FAILED",
    Exit.INTERRUPTED: "INTERRUPTED",
    Exit.BUG: "A BUG IN NNGATE",
    Exit.USAGE: "BAD USAGE",
    Exit.NOTHING_SELECTED: "NOTHING SELECTED",
    Exit.INCOMPLETE: "GATE INCOMPLETE",
}


@dataclass(frozen=True)
class Pair:
    """One test, in the simulator and on a board."""

    sim: Result
    board: Result
    difference: float | None = None  # The largest difference between their outputs.
    close: bool | None = None  # Whether those are within the precision's tolerance of each other.

    @property
    def split(self) -> bool:
        """Whether the test passes on one side and fails on the other."""
        statuses = [self.sim.status, self.board.status]
        return statuses.count(Status.PASS) == 1 and not {Status.LOST, Status.INVALID} & {*statuses}


@dataclass(frozen=True)
class Summary:
    results: Sequence[Result]
    code: Exit
    strict: bool
    faults: tuple[str, ...]  # Reasons why the run fails, other than single results.
    remarks: tuple[str, ...]
    folder: Path
    pairs: Sequence[Pair] = ()
    patch: bytes = b""  # For the baselines.


def answer(summary: Summary) -> str:
    counts = Counter(result.verdict for result in summary.results)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    if compiled := sum(result.status is Status.COMPILED for result in summary.results):
        verdicts += f" ({compiled} only compiled, with no output compared)"
    return f"{_ENDINGS[summary.code]} (exit {summary.code:d}): {verdicts or 'no tests'}"


def subject(result: Result) -> str:
    parts = (result.toolchain, options_tag(result.changed_options), result.precision, result.target)
    return " ".join(filter(None, parts))


def column(result: Result) -> str:
    """The heading of the result's column in a matrix."""
    return f"{result.framework} → {subject(result)}"


def columns(results: Iterable[Result]) -> list[str]:
    return sorted(set(map(column, results)), key=by_version)


def by_version(label: str) -> list[str]:
    """A sort key that puts 1.9 before 1.10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", label)]


def headline(result: Result) -> str:
    if result.status is Status.COMPILED:
        return "; ".join(filter(None, [_compiled(result), result.detail]))
    if result.status is Status.PASS and result.verdict in (Verdict.REGRESSION, Verdict.FLAKY):
        return f"within its tolerance, but noisier than before: {result.signature.snr_db:.1f} dB"
    if result.status is Status.PASS:
        return (
            f"passed, where the baseline lists {result.listed}"
            if result.listed not in (None, Status.PASS)
            else "passed"
        )
    return f"{result.status} at {result.stage}: {result.detail}"


def _compiled(result: Result) -> str:
    if result.listed not in (None, Status.COMPILED):
        return f"only compiled, where the baseline lists {result.listed}"
    if result.verdict is Verdict.OK:
        return "compiled, and not run"
    more = "less" if result.verdict is Verdict.FIXED else "more"
    return f"compiled, with {more} on the CPU than the baseline lists"


def findings(result: Result) -> list[str]:
    where = [f"board: {result.board}"] * bool(result.board)
    return [
        headline(result),
        *result.notes,
        *where,
        *[f"limit: {result.limit}"] * bool(result.limit),
    ]


def account(result: Result) -> list[str]:
    """The lines that tell a person what happened, and how to see it again."""
    lines = (one_line(line, 2000) for line in findings(result))
    return [*lines, f"repeat: {escaped(result.repro)}"]


def names_its_framework(result: Result) -> bool:
    """Whether to show the framework: not for the default one, or for a compiled file."""
    return result.framework.partition("==")[0] in FRAMEWORKS[1:]
