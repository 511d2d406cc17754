"""The table of operator support for each toolchain."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nngate.errors import one_line
from nngate.report.summary import column, columns
from nngate.report.templates import md
from nngate.results import Result, Status

UNPLACED = "(no single operator)"  # The row of the failures that no operator is charged with.
_GLUE = {"Constant", "Const", "Identity"}
_WRONG = {Status.MISMATCH, Status.CRASH, Status.TIMEOUT, Status.OOM}


def operators_of(result: Result) -> Sequence[str]:
    """The operators that a result counts for. None for a failure with no clear operator."""
    ops = result.ops
    if result.status in (Status.LOST, Status.INVALID, Status.SLOW) or result.timing:
        return ()
    if result.status is Status.PASS:
        return ops
    if result.status is Status.COMPILED and not result.signature.cpu_ops:
        return ops
    if result.status is Status.COMPILED:  # The compiler has other names for them.
        return ()
    own = [op for op in ops if op not in _GLUE] or ops
    named = [op for op in ops if op == result.signature.name]
    of_the_case = [op for op in ops if result.case.startswith(f"ops/{op}/")]
    return named or of_the_case or (own if len(own) == 1 else ())


def grade(counts: Counter[Status]) -> str:
    if not counts:
        return ""
    if counts.keys() & _WRONG:
        return "faulty"
    if counts[Status.COMPILED] and not counts[Status.PASS]:
        return "compiles" if len(counts) == 1 else "compiles in part"
    if not counts[Status.PASS]:
        return "unsupported" if counts[Status.UNSUPPORTED] else "failing"
    return "supported" if len(counts) == 1 else "partial"


@dataclass(frozen=True)
class Support:
    columns: list[str]
    rows: dict[str, list[Counter[Status]]]
    unplaced: Mapping[str, Counter[Status]] = field(default_factory=dict)  # By column.

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Support":
        counts: dict[tuple[str, str], Counter[Status]] = defaultdict(Counter)
        unplaced: dict[str, Counter[Status]] = defaultdict(Counter)
        for result in results:
            ops = operators_of(result)
            for op in ops:
                counts[op, column(result)][result.status] += 1
            worse = result.status.is_success and result.fails_gate(strict=False)
            if worse or not (ops or result.status.is_success):
                unplaced[column(result)][result.status] += 1
        across = columns(results)
        ops = sorted({op for op, _ in counts}, key=lambda op: (op.lower(), op))
        return cls(across, {op: [counts[op, name] for name in across] for op in ops}, unplaced)

    def markdown(self) -> str:
        def cell(counts: Counter[Status]) -> str:
            worked = counts[Status.PASS] or counts[Status.COMPILED]
            return f"{grade(counts)} {worked}/{counts.total()}" if counts else ""

        failures = [self.unplaced.get(name, Counter()).total() for name in self.columns]
        unplaced = [UNPLACED, *(f"{count} failing or untested" * bool(count) for count in failures)]
        table = [
            ["Operator", *map(md, self.columns)],
            ["---"] * (len(self.columns) + 1),
            *[unplaced] * any(failures),
            *([md(op), *map(cell, row)] for op, row in self.rows.items()),
        ]
        return "".join(f"| {' | '.join(row)} |\n" for row in table)

    def csv(self) -> str:
        unlisted = (Status.LOST, Status.INVALID, Status.SLOW, Status.COMPILED)
        # Older columns stay put.
        statuses = [*(s for s in Status if s not in unlisted), Status.COMPILED]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["operator", "column", "support", *statuses])
        for op, row in self.rows.items():
            for name, counts in zip(self.columns, row, strict=True):
                if counts:
                    words = [_inert(op), _inert(name), grade(counts)]
                    writer.writerow([*words, *(counts[status] for status in statuses)])
        for name, counts in self.unplaced.items():
            untested = counts.keys() <= {Status.LOST, Status.INVALID}
            words = [UNPLACED, _inert(name), "untested" if untested else "failing"]
            writer.writerow([*words, *(counts[status] for status in statuses)])
        return text.getvalue()


def _inert(text: str) -> str:
    """Escape text that a spreadsheet would run as a formula."""
    line = one_line(text)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line
