"""onnxruntime with five bugs, each in one operator or in one fusion, once BUGS is true."""

import ctypes

import onnx
import onnxruntime
from onnx import helper

from nngate.worker.adapter import Toolchain

FACTS = {"formats": ["onnx"], "preload": True, "unsupported": [r"no kernel for (?P<op>\w+)"]}
BUGS = False


def negate(graph, node):
    name, place = node.output[0], list(graph.node).index(node)
    node.output[0] = f"{name}/sound"
    graph.node.insert(place + 1, helper.make_node("Neg", [node.output[0]], [name]))


def spoil(graph):
    for node in list(graph.node):
        readers = [each for each in graph.node if node.output[0] in each.input]
        hidden = all(port.name != node.output[0] for port in graph.output)
        match node.op_type, [each.op_type for each in readers]:
            case "AveragePool", _:
                ctypes.PyDLL(None).strlen(None)
            case "Resize", _:
                raise RuntimeError(f"internal error 7 in the scheduler, at '{node.output[0]}'")
            case "Gather", _:
                raise RuntimeError("no kernel for Gather")
            case "Softmax", _:
                negate(graph, node)
            case "Conv", ["BatchNormalization"] if hidden:
                negate(graph, readers[0])


class Adapter(Toolchain):
    def describe(self):
        return {"version": "2.0" if BUGS else "1.0"}

    def load(self, artifact, job):
        model = onnx.load(artifact)
        if BUGS:
            spoil(model.graph)
        return onnxruntime.InferenceSession(model.SerializeToString())

    def run(self, loaded, inputs, job):
        return loaded.run(None, inputs)
