"""How many faults does the gate catch in the models with attention or a state, in fp32?

    python benchmarks/sequence_faults.py

Each fault is planted alone in the model's ONNX graph, which onnxruntime then runs for every step.
The outputs go to the gate's own judge. A bias of the keys is not broken: softmax cancels it.
"""

import os
from collections import Counter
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
from onnx import helper, numpy_helper

MODELS = ("bert", "vit", "llama", "whisper", "streaming-gru")
KINDS = ("zeroed", "one channel dropped", "constant 2 % off", "operator", "attribute")
OTHER_OPERATOR = {
    "Sin": "Cos",
    "Cos": "Sin",
    "Neg": "Identity",
    "Erf": "Tanh",
    "Sigmoid": "HardSigmoid",
    "Tanh": "Softsign",
    "Sqrt": "Identity",
    "Sub": "Add",
    "Add": "Sub",
}
OTHER_ATTRIBUTE = {
    "Softmax": {"axis": 2},
    "LayerNormalization": {"epsilon": 1e-3},
    "GRU": {"linear_before_reset": 0},
}


def changed_constants(values, random):
    if values.size > 1:
        yield "zeroed", np.zeros_like(values)
        dropped = values.copy()
        dropped[..., random.randint(values.shape[-1])] = 0
        if (dropped != values).any():
            yield "one channel dropped", dropped
    elif 0.01 < abs(values.item()) < 100 and values.item() % 1:  # A scale, not a mask or a power.
        yield "constant 2 % off", values * np.float32(1.02)


def faults(model, skipped, random):
    """Each fault's kind and place. The model holds that fault until the next is asked for."""
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.name not in skipped:
            sound = numpy_helper.to_array(tensor)
            for kind, values in changed_constants(sound, random):
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))
                yield kind, tensor.name
            tensor.CopyFrom(numpy_helper.from_array(sound, tensor.name))
    for node in model.graph.node:
        sound = onnx.NodeProto.FromString(node.SerializeToString())
        if node.op_type in OTHER_OPERATOR and skipped.isdisjoint(node.input):
            node.op_type = OTHER_OPERATOR[node.op_type]
            yield "operator", f"{node.name} ({sound.op_type})"
        for name, value in OTHER_ATTRIBUTE.get(sound.op_type, {}).items():
            next(a for a in node.attribute if a.name == name).CopyFrom(
                helper.make_attribute(name, value)
            )
            yield "attribute", f"{node.name} ({name})"
        node.CopyFrom(sound)


def measure(executor, test):
    trial, judge = executor.trial(test, executor.scratch.new_folder())
    model, bounds = onnx.load(trial.model.path), executor.bounds(test, trial)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1

    def outcome():
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return judge([session.run(None, dict(s.inputs)) for s in trial.samples], bounds)

    sound, counts = outcome(), Counter()
    assert sound.status == "pass", sound.detail
    skipped = {f"{each.inputs[1]}.bias" for each in test.case.layers if each.kind == "attention"}
    for kind, place in faults(model, skipped, np.random.RandomState(0)):
        caught = outcome().status == "mismatch"
        counts[kind, "planted"] += 1
        counts[kind, "caught"] += caught
        if not caught:
            print(f"missed in {test.case.id}: {kind}, {place}")
    return counts, f"{sound.metrics['tolerance_used']:.0%} of the allowance"


def shares(counts):
    both = [[counts[kind, what] for what in ("caught", "planted")] for kind in KINDS]
    return [f"{caught} of {planted}" for caught, planted in [*both, np.sum(both, 0)]]


def main():
    project = Project.find(Path(__file__).parent)
    request = Request(case=tuple(f"models/{name}/*" for name in MODELS), toolchain=("onnxruntime",))
    rows, total = [["model", *KINDS, "all", "unbroken"]], Counter()
    with Resources() as resources:
        executor = Executor(project, request, resources)
        for test in Planner(project, request, resources).tests("models"):
            counts, noise = measure(executor, test)
            rows.append([test.case.id, *shares(counts), noise])
            total.update(counts)
    print(*table([*rows, ["all", *shares(total), ""]]), sep="\n")


if __name__ == "__main__":
    main()
