"""The summary of a finished run, from which every report is made."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from nngate.config.tools import options_tag
from nngate.errors import Exit, escaped, one_line
from nngate.formats.registry import FRAMEWORKS
from nngate.results import Result, Status, Verdict

ONE_SHARD = "this is one shard: the verdict is that of `nngate report` on them all"
ONLY_FAILED = "this is only the part that failed the gate in"
_ENDINGS = {
    Exit.PASSED: "GATE PASSED",
    Exit.FAILED: "GATE FAILED",
    Exit.INTERRUPTED: "INTERRUPTED",
    Exit.BUG: "A BUG IN NNGATE",
    Exit.USAGE: "BAD USAGE",
    Exit.NOTHING_SELECTED: "NOTHING SELECTED",
    Exit.INCOMPLETE: "GATE INCOMPLETE",
}


class Match(Enum):
    """How the two sides of a pair compare, the worst first, in words that follow a count."""

    SPLIT = "pass in one and fail in the other"
    APART = "give other outputs on the board"
    OTHER_FAILURE = "fail in different ways"
    NO_BOARD = "have no result from the board"
    NO_SIM = "have no result from the simulator"
    BOTH_FAIL = "fail alike in both"
    BOTH_PASS = "pass in both"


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

    @property
    def match(self) -> Match:
        for side, missing in ((self.board, Match.NO_BOARD), (self.sim, Match.NO_SIM)):
            if side.status in (Status.LOST, Status.INVALID):
                return missing
        if self.split:
            return Match.SPLIT
        if self.sim.status is not self.board.status:
            return Match.OTHER_FAILURE
        if self.close is False:
            return Match.APART
        return Match.BOTH_PASS if self.sim.status.is_success else Match.BOTH_FAIL


def agreement(pairs: Sequence[Pair]) -> tuple[str, str]:
    """Whether the simulator and the boards agree: "good", "doubt" or "bad", and in words."""
    counts = Counter(pair.match for pair in pairs)
    told = "; ".join(f"{counts[m]} of {len(pairs)} {m.value}" for m in Match if counts[m])
    if counts.keys() & {Match.SPLIT, Match.APART, Match.OTHER_FAILURE}:
        return "bad", f"They disagree: {told}"
    if missing := counts[Match.NO_BOARD] + counts[Match.NO_SIM]:
        return "doubt", f"{'Not' if missing == len(pairs) else 'Not all'} compared: {told}"
    return "doubt" if counts[Match.BOTH_FAIL] else "good", f"They agree: {told}"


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
    if any(remark.startswith(ONLY_FAILED) for remark in summary.remarks):
        verdicts += " (only a part: the tests that failed before)"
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
