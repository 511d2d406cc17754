"""Generated graphs, in ONNX or as another framework writes them."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from nngate.cases.built import Sample, Trial
from nngate.cases.case import GeneratedCase, OpCase
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.errors import ExportFailed, Invalid
from nngate.frameworks.onnx import Onnx
from nngate.frameworks.spelling import NoSpelling
from nngate.judge.compare import Judge, compare, compare_trial
from nngate.kinds.base import CaseKind, Options
from nngate.kinds.generated.corpus import corpus_file
from nngate.kinds.generated.graphs import Dropped, Generated, strict


class GeneratedKind(CaseKind[GeneratedCase]):
    # Each cell of the matrix asks for the same graph, and a reduction asks again.
    _last: tuple[object, Generated] | None = None
    _builds: dict[object, Trial]

    def fits(self, case: GeneratedCase, cell: Cell) -> bool:
        spelling = self.frameworks.get(cell.framework).spelling
        return cell.framework.name == self._onnx.tool.name or spelling is not None

    def operators(self, case: GeneratedCase, cell: Cell) -> Iterable[str]:
        return self.graph(case).trial.model.ops

    def graph(self, case: GeneratedCase, wanted: Sequence[str] = ()) -> Generated:
        """Raises Dropped, also if it does not start from one of the `wanted` operators."""
        if self._last and self._last[0] == (case.id, case.kept):
            return self._last[1]
        self._last, self._builds = None, {}
        shutil.rmtree(self._folder / "builds", ignore_errors=True)
        number, steps = case.lineage
        try:
            made = self._onnx.ask(
                "generate",
                cases=str(self._corpus),
                seed=case.seed,
                number=number,
                steps=steps,
                kept=case.kept,
                folder=str(self._folder),
                wanted=wanted,
            )
        except Invalid as error:
            raise Dropped(error) from error
        self._last = (case.id, case.kept), Generated.of(made)
        return self._last[1]

    def confirmed(self, case: GeneratedCase, cell: Cell) -> Trial:
        """The graph's trial, once two references agree. Raises Dropped or ExportFailed."""
        made = self.graph(case)
        if cell.precision not in made.precisions and cell.toolchain.facts.runs:
            raise Dropped(f"it means nothing in {cell.precision}")
        if self.frameworks.get(cell.framework).spelling:
            key = (cell.framework, cell.format)
            if key not in self._builds:
                self._builds[key] = self._built(case, made, cell)
            return self._builds[key]
        if not made.trial.reference:
            made = replace(made, trial=replace(made.trial, reference=made.agreed_by(self._onnx)))
            self._last = (case.id, case.kept), made
        return made.trial

    def trial(self, case: GeneratedCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        trial = self.confirmed(case, test.cell)
        trial = replace(trial, model=replace(trial.model, path=trial.model.copy_to(folder)))
        return trial, partial(compare_trial, trial)

    @classmethod
    def variant(cls, test: Test) -> Options:
        """No flags: the id decides the opset."""
        return []

    def _built(self, case: GeneratedCase, made: Generated, cell: Cell) -> Trial:
        """The graph in the cell's framework, which is the second reference."""
        made.check_telling()
        framework = self.frameworks.get(cell.framework)
        assert framework.spelling
        try:
            program, expected = framework.spelling.program(made.plain)
            own = OpCase(id=case.id, suite=case.suite, program=program, passing=True)
            folder = self._folder / "builds" / str(len(self._builds))
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            opset, values = framework.opsets(own, None, case.tier)[0], program.draw(case.id)
            build = framework.build_program(own, cell.format, opset, values, folder)
            sample = Sample(values, expected).in_order_of(build.model)
            trial = Trial(build.model, (sample,), None, own.definition, passing=True)
            build.confirm(lambda outputs: compare(sample.expected, outputs, strict(trial)))
        except ExportFailed:
            raise
        except (NoSpelling, Invalid) as error:
            raise Dropped(error) from error
        return replace(
            trial, reference=f"{self._onnx.oracles()[1].name} and {framework.tool.label}"
        )

    @cached_property
    def _onnx(self) -> Onnx:
        framework = self.frameworks.default(self.project)
        assert isinstance(framework, Onnx)
        return framework

    @cached_property
    def _corpus(self) -> Path:
        return corpus_file(self._onnx)

    @cached_property
    def _folder(self) -> Path:
        return self.scratch.new_folder()


KIND = GeneratedKind
