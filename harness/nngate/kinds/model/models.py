"""Makes a trial of a model that is written with the graph builder."""

from itertools import chain

from nngate.cases.built import Outputs, Sample, Trial
from nngate.cases.planned import Test
from nngate.frameworks.pool import Frameworks
from nngate.judge.bounds import TABLE, Bounds
from nngate.judge.compare import Judge
from nngate.kinds.model import model_judge, model_outputs
from nngate.kinds.model.networks import Network, laid_out
from nngate.results import Outcome

_CALIBRATION_VIEWS = 8
_FEW_LAYERS = 8  # Up to here, int8 noise is a few steps, and can be bounded value by value.


def trial(network: Network, frameworks: Frameworks, test: Test) -> tuple[Trial, Judge]:
    case, framework, batch = network.case, test.cell.framework, test.batch or 1
    outputs, reference = model_outputs.expected(network, frameworks.default(network.project), batch)
    build = network.built(frameworks.get(framework), test.cell.format, test.opset, batch)
    model, outputs = build.model, laid_out(outputs, framework)
    # Indices are int64 in ONNX, and often int32 in TensorFlow.
    typed = {port.name: outputs[port.name].astype(port.dtype) for port in model.outputs}
    sample = Sample(network.inputs(framework, model, range(batch)), typed)

    def judge(actual: Outputs, bounds: Bounds) -> Outcome:
        return model_judge.judge(network, framework, sample, list(chain(*actual)), bounds)

    build.confirm(lambda own: judge([own], TABLE["fp32"]))
    starts = range(0, _CALIBRATION_VIEWS if test.cell.precision == "int8" else 0, batch)
    return Trial(
        model,
        (sample,),
        reference,
        case.definition,
        deep=len(case.layers) > _FEW_LAYERS,
        calibration=tuple(network.inputs(framework, model, range(n, n + batch)) for n in starts),
    ), judge
