"""Counts the Core ATen operators that the op cases reach."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nngate.cases.case import Case, Omission, OpCase
from nngate.config.tools import Tool
from nngate.frameworks.base import Coverage


@dataclass(frozen=True)
class TorchCoverage(Coverage):
    cases: int
    core_operators: int
    covered: list[str]
    left_out: dict[str, str]  # Each operator without a case, and the reason if one is given.

    def lines(self) -> Iterator[str]:
        yield f"{self.framework}: {self.cases} op cases and patterns"
        yield f"  Core ATen operators: {len(self.covered)} of {self.core_operators}"
        yield from (f"  no case for {name}: {why}" for name, why in self.left_out.items())


def count(
    framework: Tool,
    core: Sequence[str],
    cases: Sequence[OpCase],
    declared: Sequence[Case],
    called: Callable[[OpCase], list[str]],
) -> TorchCoverage:
    """An operator counts if a case names it, or if what a case names calls it."""
    own = [case for case in cases if case.is_for(framework.version or "0")]
    reached = {op for case in own for op in (*called(case), *(s.op for s in case.program.steps))}
    reasons = {case.id: case.reason for case in declared if isinstance(case, Omission)}
    return TorchCoverage(
        framework.label,
        len(own),
        len(core),
        [name for name in core if name in reached],
        {n: reasons.get(f"ops/{n}", "no reason is given") for n in core if n not in reached},
    )
