"""Models that are written with the graph builder."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from nngate.cases.built import Outputs, Sample, Trial
from nngate.cases.case import ModelCase
from nngate.cases.network import choices
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.tools import Tool
from nngate.judge.bounds import TABLE, Bounds
from nngate.judge.compare import Judge
from nngate.judge.compare import compare as compare
from nngate.judge.compare import compare_trial as compare_trial
from nngate.judge.goldens import Golden
from nngate.kinds.base import CaseKind
from nngate.kinds.base import Options as Options
from nngate.kinds.base import types_fit as types_fit
from nngate.kinds.model import model_judge, model_outputs
from nngate.kinds.model.network import Network, as_data, laid_out
from nngate.results import Outcome

_CALIBRATION_VIEWS = 8
_FEW_LAYERS = 8  # Up to here, int8 noise is a few steps, and can be bounded value by value.


class ModelKind(CaseKind[ModelCase]):
    def fits(self, case: ModelCase, cell: Cell) -> bool:
        able = self.frameworks.get(cell.framework).builds_networks
        return able and cell.framework.name in case.frameworks

    def tests(self, case: ModelCase, cell: Cell, tier: str) -> list[Test]:
        return [Test(case, cell, _opset(cell), cell.batch or 1)]

    def operators(self, case: ModelCase, cell: Cell) -> Iterable[str]:
        return self.frameworks.get(cell.framework).network_operators(as_data(case), _opset(cell))

    def trial(self, case: ModelCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        network, framework, batch = (
            Network(self.project, case),
            test.cell.framework,
            test.batch or 1,
        )
        builder, steps = self.frameworks.default(self.project), range(case.graph.steps)
        found = [model_outputs.expected(network, builder, batch, step) for step in steps]
        build = network.built(self.frameworks.get(framework), test.cell.format, test.opset, batch)
        model = build.model

        def at(step: int) -> Sample:
            """A step is fed the reference's state, so that its own errors show alone."""
            inputs = network.inputs(framework, model, range(batch), step, found[step - 1][0])
            outputs = laid_out(found[step][0], framework)
            # Indices are int64 in ONNX, and often int32 in TensorFlow.
            typed = {port.name: outputs[port.name].astype(port.dtype) for port in model.outputs}
            return Sample(inputs, typed, f"step {step + 1}" * (len(steps) > 1))

        def judge(actual: Outputs, bounds: Bounds, count: int | None = None) -> Outcome:
            expected = {s.label(name): x for s in samples[:count] for name, x in s.expected.items()}
            every = Sample(samples[0].inputs, expected)
            return model_judge.judge(network, framework, every, list(chain(*actual)), bounds)

        samples = tuple(map(at, steps))
        build.confirm(lambda own: judge([own], TABLE["fp32"], 1))
        starts = range(0, _CALIBRATION_VIEWS if test.cell.precision == "int8" else 0, batch)
        return Trial(
            model,
            samples,
            found[0][1],
            case.definition,
            deep=len(case.layers) > _FEW_LAYERS,
            chosen=choices.downstream(case.layers),
            calibration=tuple(
                network.inputs(framework, model, range(n, n + batch)) for n in starts
            ),
        ), judge

    def golden(self, case: ModelCase, framework: Tool, whole: bool) -> tuple[Golden, Bounds]:
        network, builder = Network(self.project, case), self.frameworks.default(self.project)
        return model_outputs.agreed(network, builder, whole), TABLE["fp32"]


def _opset(cell: Cell) -> int | None:
    return cell.default_opset and (cell.opset or cell.default_opset)


KIND = ModelKind
