"""Op cases and patterns: a few operators on chosen values."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nngate.cases.built import Trial
from nngate.cases.case import OpCase
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.tools import Tool
from nngate.errors import Invalid
from nngate.judge import goldens
from nngate.judge.bounds import TABLE as TABLE
from nngate.judge.bounds import Bounds
from nngate.judge.compare import Judge, compare, compare_trial
from nngate.judge.goldens import Golden
from nngate.kinds.base import CaseKind, types_fit
from nngate.kinds.base import Options as Options
from nngate.kinds.op.trials import bare_trial, bounds


class OpKind(CaseKind[OpCase]):
    def fits(self, case: OpCase, cell: Cell) -> bool:
        return cell.framework.name in case.frameworks

    def tests(self, case: OpCase, cell: Cell, tier: str) -> list[Test]:
        opsets = self.frameworks.get(cell.framework).opsets(case, cell.opset, tier)
        return [Test(case, cell, opset) for opset in opsets]

    def operators(self, case: OpCase, cell: Cell) -> Iterable[str]:
        """The operators that the case names, and those that its framework turns them into."""
        framework = self.frameworks.get(cell.framework)
        named = [step.op for step in case.program.steps]
        if framework.steps_are_operators or not case.is_for(cell.framework.version or "0"):
            return named
        return [*named, *framework.program_operators(case)]

    def trial(self, case: OpCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        framework = self.frameworks.get(test.cell.framework)
        framework.check_program(case, test.opset)  # Else the user would be told to record a golden.
        golden, values = goldens.load(self.project, case), case.program.draw(case.id)
        build = framework.build_program(
            case, test.cell.format, test.opset, values, folder, golden.outputs
        )
        trial = bare_trial(case, build.model, values, golden.outputs)
        trial = replace(trial, reference=golden.reference)
        build.confirm(
            lambda own: compare(trial.samples[0].expected, own, bounds(case, build.model))
        )
        return trial, partial(compare_trial, trial)

    def golden(self, case: OpCase, framework: Tool, whole: bool) -> tuple[Golden, Bounds]:
        from nngate.kinds.op.recording import agreed  # Only `nngate golden` needs it.

        with self.scratch.folder() as folder:
            golden, model = agreed(self.frameworks.get(framework), self.scratch, case, folder)
        return golden, bounds(case, model)

    def is_small(self, case: OpCase) -> bool:
        return True

    def operators_tested(
        self, case: OpCase, framework: Tool, ops: Collection[str], types: Collection[str]
    ) -> Sequence[str]:
        if not types or types_fit((data.dtype for data in case.program.data.values()), types):
            with suppress(Invalid):
                return self.frameworks.get(framework).program_operators(case)
        return ()


KIND = OpKind
