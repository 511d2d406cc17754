"""Generated graphs. ONNX's evaluator computes their outputs, and a runtime has to agree."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from nngate import cache
from nngate.cases.built import Model, Sample, Trial
from nngate.cases.case import GeneratedCase
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.errors import Invalid, Lost, one_line
from nngate.frameworks.onnx import Onnx
from nngate.judge import emptiness
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import Judge, compare_trial
from nngate.kinds.base import CaseKind, Options
from nngate.kinds.generated.corpus import corpus_file
from nngate.oracles.agreement import ask
from nngate.oracles.oracle import Gap, Rejected
from nngate.results import Status

_PATIENCE = 20.0  # Seconds for a reference. Such a graph takes milliseconds.


class Dropped(Lost):
    """The graph has no result that a toolchain could be held to."""


@dataclass(frozen=True)
class Generated:
    trial: Trial  # With the evaluator's outputs.
    nodes: int
    precisions: Sequence[str]
    doubtful: bool  # Whether its shapes may break a rule that the checker does not know.


class GeneratedKind(CaseKind[GeneratedCase]):
    _last: tuple[str, Generated] | None = None  # Each cell of the matrix asks for the same graph.

    def fits(self, case: GeneratedCase, cell: Cell) -> bool:
        return cell.framework.name == self._onnx.tool.name

    def operators(self, case: GeneratedCase, cell: Cell) -> Iterable[str]:
        return self.graph(case).trial.model.ops

    def graph(self, case: GeneratedCase, wanted: Sequence[str] = ()) -> Generated:
        """Raises Dropped, also if it does not start from one of the `wanted` operators."""
        if self._last and self._last[0] == case.id:
            return self._last[1]
        self._last = None
        given = {"cases": str(self._corpus), "folder": str(self._folder), "wanted": wanted}
        try:
            made = self._onnx.ask("generate", seed=case.seed, number=case.number, **given)
        except Invalid as error:
            made = {"dropped": str(error)}
        if why := made.get("dropped") or made["facts"].get("doubt") or made["facts"].get("invalid"):
            raise Dropped(f"the graph is dropped: {one_line(why)}")
        several = len(made["samples"]) > 1
        samples = tuple(
            Sample(inputs, outputs, f"run {number}" * several)
            for number, (inputs, outputs) in enumerate(made["samples"], start=1)
        )
        model = Model.from_info(made["facts"])
        open_shapes = {
            port.name: [side if isinstance(side, int) else None for side in port.shape]
            for port in model.inputs
            if port.shape and not all(isinstance(side, int) for side in port.shape)
        }
        definition = cache.content_digest(model.path)
        trial = Trial(model, samples, None, definition, open_shapes=open_shapes, passing=True)
        self._last = case.id, Generated(trial, made["nodes"], made["precisions"], made["doubtful"])
        return self._last[1]

    def confirmed(self, case: GeneratedCase, precision: str) -> Trial:
        """The graph's trial, once a runtime gives the evaluator's outputs. Raises Dropped."""
        made = self.graph(case)
        if precision not in made.precisions:
            raise Dropped(f"the graph is dropped: it means nothing in {precision}")
        if not made.trial.reference:
            made = replace(made, trial=replace(made.trial, reference=self._agreed(made)))
            self._last = case.id, made
        return made.trial

    def trial(self, case: GeneratedCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        trial = self.confirmed(case, test.cell.precision)
        path = Path(shutil.copy(trial.model.path, folder))
        trial = replace(trial, model=replace(trial.model, path=path))
        return trial, partial(compare_trial, trial)

    @classmethod
    def variant(cls, test: Test) -> Options:
        """No flags: the id decides the opset."""
        return []

    def _agreed(self, graph: Generated) -> str:
        trial = graph.trial
        blank = dict(emptiness.blank_outputs(trial))
        if trial.model.random or set(blank.values()) == {emptiness.NOT_FINITE}:
            raise Dropped("the graph is dropped: its outputs are random, or all NaN")
        first, evaluator = self._onnx.oracles()
        for oracle in (first, self._onnx.further_oracles(trial.model)[-1]):
            answer = ask(oracle, replace(trial, patience=_PATIENCE))
            outputs = [list(each.values()) for each in answer.outputs]
            if outputs and compare_trial(trial, outputs, self._strict(trial)).status is Status.PASS:
                return f"{evaluator.name} and {oracle.name}"
            # The first is the strictest. The others run much that the specification forbids.
            if graph.doubtful and isinstance(answer.refusal, Gap | Rejected):
                break
        raise Dropped(f"the graph is dropped: no runtime gives the outputs of {evaluator.name}")

    @staticmethod
    def _strict(trial: Trial) -> Bounds:
        """Even for a quantised graph, since both round each pair as it stands."""
        return bounds_for("fp32", replace(trial, model=replace(trial.model, quantised=False)))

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
