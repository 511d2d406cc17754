"""How many faults in a convolution does the gate catch, in each small CNN and precision?

    python benchmarks/model_faults.py [PRECISION...]

nngate converts each model with onnxruntime. In that artifact each convolution's weights are broken
in turn, and the outputs go to the gate's own judge. In fp16 and int8, 20 seeded layers are broken,
and the figure in brackets is what the flat row would catch without the control.
"""

import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from nngate.config.project import Project
from nngate.config.request import Request
from nngate.report.terminal import table
from nngate.resources import Resources
from nngate.run.executor import Executor
from nngate.run.plan import Planner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime

KINDS = ("zeroed", "flipped", "one channel dropped")
MODELS = ("resnet50/64", "densenet121/64", "inception-v3/107", "yolov5n/64", "deeplab*/65")
LAYERS = 20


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
    options = onnxruntime.SessionOptions()
    # Unfused, its int8 is sound on any CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def measure(executor, test):
    """How many were planted and caught, by kind, and what the unbroken artifact scores."""
    precision = test.cell.precision
    trial, judge = executor.trial(test, executor.scratch.new_folder())
    with executor.scratch.folder() as folder:
        attempt = executor.runner(test.cell).attempt(trial, folder)
        session, kernels = opened(
            trial.model.path if precision == "fp32" else folder / "artifact.onnx"
        )
    limits = {"caught": executor.limited(test, trial, attempt)}
    if precision != "fp32":
        limits["flat"] = executor.bounds(test, trial)

    def outputs(weights):
        return [session.run(None, {**trial.samples[0].inputs, **weights})]

    sound, random = judge(outputs({}), limits["caught"]), np.random.RandomState(0)
    assert sound.status == "pass", sound.detail
    counts = Counter()
    for name in kernels if precision == "fp32" else random.choice(sorted(kernels), LAYERS, False):
        for kind, broken in faults(kernels[name], random):
            answer = outputs({name: broken})
            counts[kind, "planted"] += 1
            for limit, bounds in limits.items():
                counts[kind, limit] += judge(answer, bounds).status == "mismatch"
    return counts, f"{sound.metrics['tolerance_used']:.0%} of the allowance"


def main(precisions):
    project = Project.find(Path(__file__).parent)
    cases = tuple(f"models/{name}*" for name in MODELS)
    request = Request(case=cases, toolchain=("onnxruntime",), precision=precisions)
    rows, totals = [["model", *KINDS, "unbroken"]], defaultdict(Counter)
    with Resources() as resources:
        executor = Executor(project, request, resources)
        for test in Planner(project, request, resources).tests("models"):
            counts, noise = measure(executor, test)
            rows.append([f"{test.case.id} {test.cell.precision}", *shares(counts), noise])
            totals[test.cell.precision].update(counts)
    rows += ([f"all {precision}", *shares(counts), ""] for precision, counts in totals.items())
    print(*table(rows), sep="\n")


def shares(counts):
    return [
        f"{counts[kind, 'caught']} of {counts[kind, 'planted']}"
        + f" ({counts[kind, 'flat']})" * ((kind, "flat") in counts)
        for kind in KINDS
    ]


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or ("fp32", "fp16", "int8"))
