"""How many faults in a convolution does the gate catch, in each smoke model and precision?

    python benchmarks/model_faults.py [PRECISION...]

nngate converts each model with onnxruntime. In that artifact each convolution's weights are broken
in turn, and the outputs go to the gate's own judge. In int8, 20 seeded layers are zeroed.
"""

import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from nngate.config.project import Project
from nngate.config.request import Request
from nngate.judge.bounds import bounds_for
from nngate.judge.signature import MARGIN_DB
from nngate.report.terminal import table
from nngate.resources import Resources
from nngate.resources.workers import REFERENCE_LIMITS
from nngate.run.executor import Executor
from nngate.run.plan import Planner
from nngate.runners.adapter import AdapterRunner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime

KINDS = ("zeroed", "flipped", "one channel dropped", "zeroed, with a baseline")
INT8_LAYERS = 20


def faults(kernel, random):
    yield "zeroed", np.zeros_like(kernel)
    if kernel[0, 0].size > 1:
        yield "flipped", kernel[..., ::-1, ::-1].copy()
    dropped = kernel.copy()
    dropped[random.randint(len(kernel))] = 0
    yield "one channel dropped", dropped


def opened(path):
    """A session in which every kernel is an input too, and so can be replaced; and the kernels."""
    model = onnx.load(path)
    graph = model.graph
    stored = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "DequantizeLinear"}
    names = [stored.get(n.input[1], n.input[1]) for n in graph.node if n.op_type == "Conv"]
    tensors = [tensor for tensor in graph.initializer if tensor.name in names]
    graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors
    )
    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def measure(resources, project, test):
    """How many were planted and caught, by kind, and what the unbroken artifact scores."""
    case, precision = test.case, test.cell.precision
    trial, judge = Executor(project, Request(), resources).trial(
        test, resources.scratch.new_folder()
    )
    with resources.scratch.folder() as folder:
        AdapterRunner(resources.workers, test.cell.toolchain, precision, REFERENCE_LIMITS).attempt(
            trial, folder
        )
        session, kernels = opened(
            trial.model.path if precision == "fp32" else folder / "artifact.onnx"
        )
    own = [each for each in case.tolerances if each.applies(case.id, "onnxruntime", precision)]
    bounds = bounds_for(precision, trial, own)

    def judged(weights):
        return judge([session.run(None, {**trial.samples[0].inputs, **weights})], bounds)

    sound, random = judged({}), np.random.RandomState(0)
    assert sound.status == "pass", sound.detail
    planted, caught = Counter(), Counter()
    if precision == "int8":
        for name in random.choice(sorted(kernels), INT8_LAYERS, replace=False):
            outcome = judged({name: np.zeros_like(kernels[name])})
            failed = outcome.status != "pass"
            noisier = failed or outcome.metrics["snr_db"] < sound.metrics["snr_db"] - MARGIN_DB
            planted.update([KINDS[0], KINDS[3]])
            caught.update({KINDS[0]: failed, KINDS[3]: noisier})
        return planted, caught, f"{sound.metrics['snr_db']:.1f} dB"
    for name, kernel in kernels.items():
        for kind, broken in faults(kernel, random):
            planted[kind] += 1
            caught[kind] += judged({name: broken}).status != "pass"
    return planted, caught, f"{sound.metrics['tolerance_used']:.0%} of the allowance"


def main(precisions):
    project = Project.find(Path(__file__).parent)
    request = Request(("models",), toolchain=("onnxruntime",), precision=precisions)
    rows, totals = [["model", *KINDS, "unbroken"]], defaultdict(lambda: (Counter(), Counter()))
    with Resources() as resources:
        for test in Planner(project, request, resources).tests("models"):
            *counts, noise = measure(resources, project, test)
            rows.append([f"{test.case.id} {test.cell.precision}", *shares(*counts), noise])
            for total, count in zip(totals[test.cell.precision], counts, strict=True):
                total.update(count)
    rows += ([f"all {precision}", *shares(*counts), ""] for precision, counts in totals.items())
    print(*table(rows), sep="\n")


def shares(planted, caught):
    return [f"{caught[kind]} of {planted[kind]}" if planted[kind] else "" for kind in KINDS]


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or ("fp32", "fp16", "int8"))
