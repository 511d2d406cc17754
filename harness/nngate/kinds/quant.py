"""Graphs that are already quantised. They go to a toolchain as they are."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from nngate.cases.built import Sample, Trial
from nngate.cases.planned import Test
from nngate.cases.quant import QuantCase
from nngate.config import tools
from nngate.config.matrix import Cell, default_precision
from nngate.errors import Lost
from nngate.judge.compare import Judge, compare_trial
from nngate.kinds.base import CaseKind, Options
from nngate.limits.choice import half_of
from nngate.limits.exact import with_exact_outputs
from nngate.limits.runs import Runs
from nngate.oracles.oracle import Gap


class QuantKind(CaseKind[QuantCase]):
    def fits(self, case: QuantCase, cell: Cell) -> bool:
        """Not through a converter, nor in a precision that would lower the graph's floats."""
        unchanged = cell.precision in (default_precision(cell.toolchain), "int8")
        return unchanged and cell.converter is None and cell.opset in (None, case.opset)

    def tests(self, case: QuantCase, cell: Cell, tier: str) -> list[Test]:
        return [Test(case, cell, case.opset)]

    def operators(self, case: QuantCase, cell: Cell) -> Iterable[str]:
        return self._built(case).model.ops

    def trial(self, case: QuantCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        runs = Runs(self.frameworks, self.scratch, test.cell.framework, self._built(case))
        try:
            trial = with_exact_outputs(runs, half_of(test.cell))
        except Gap as error:
            raise Lost(f"it has no exact result: {error}") from error
        return trial, partial(compare_trial, trial)

    @classmethod
    def variant(cls, test: Test) -> Options:
        """No flags: such a case has only one opset."""
        return []

    def _built(self, case: QuantCase) -> Trial:
        writer = self.frameworks.get(tools.reader(case.format.reader, self.project.root))
        model, inputs = writer.build_quantised(case)
        return Trial(model, (Sample(inputs).in_order_of(model),), definition=case.definition)


KIND = QuantKind
