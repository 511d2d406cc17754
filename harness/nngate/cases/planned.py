"""One planned test."""

from dataclasses import dataclass
from functools import cached_property

from nngate.cases.case import CHECK, Case
from nngate.config import timing
from nngate.config.matrix import Cell


@dataclass(frozen=True)
class Test:
    """A case in a cell of the matrix, with the opset and the batch size that it really has."""

    __test__ = False  # Not for pytest to collect.

    case: Case
    cell: Cell
    opset: int | None = None
    batch: int | None = None
    timed: bool = False
    runs: int = 5  # Runs on one loaded model, if cheap: some faults appear only after use.
    asks_optimised: bool = False  # Whether the toolchain is to tell what its optimiser made.

    @property
    def suite(self) -> str:
        """The test's suite. A timed test is in the latency suite, unless `check` made it."""
        return timing.SUITE if self.timed and self.case.suite != CHECK else self.case.suite

    @cached_property
    def id(self) -> str:
        cell = self.cell
        parts = (
            self.case.id if self.suite == self.case.suite else f"{self.suite}/{self.case.id}",
            cell.framework.label,
            self.opset and f"opset{self.opset}",
            self.batch and f"batch{self.batch}",
            cell.toolchain.label,
            cell.toolchain.options_tag,
            cell.precision,
            cell.target,
        )
        return ",".join(part for part in parts if part)
