"""onnxruntime with a fault in one node. PLANT in the environment is `FAULT NODE [THRESHOLD]`."""

import ctypes
import os

import onnx
import onnxruntime
from onnx import helper

from nngate.worker.adapter import Toolchain

FACTS = {"formats": ["onnx"], "preload": True, "unsupported": [r"no kernel for (?P<op>\w+)"]}


def spoil(graph, node, op, operand):
    """Have `op` applied to what the node computes."""
    name, place = node.output[0], list(graph.node).index(node)
    node.output[0] = f"{name}/sound"
    graph.initializer.append(helper.make_tensor("fault", onnx.TensorProto.FLOAT, [], [operand]))
    graph.node.insert(place + 1, helper.make_node(op, [node.output[0], "fault"], [name]))


def session(path):
    fault, name, *threshold = os.environ["PLANT"].split()
    model = onnx.load(path)
    graph = model.graph
    node = next((each for each in graph.node if name in (each.name, each.output[0])), None)
    match fault if node else None:
        case None:
            return onnxruntime.InferenceSession(path)
        case "segv":
            ctypes.PyDLL(None).strlen(None)
        case "hang":
            ctypes.PyDLL(None).sleep(600)
        case "refuse":
            raise RuntimeError(f"no kernel for {node.op_type}")
        case "wrong":
            spoil(graph, node, "Mul", 1.5)
        case "saturate":
            spoil(graph, node, "Min", float(threshold[0]))
        case "fusion":  # As in any optimiser, only where nothing else sees the tensor between.
            readers = [each for each in graph.node if node.output[0] in each.input]
            hidden = all(port.name != node.output[0] for port in graph.output)
            if hidden and [each.op_type for each in readers] == ["BatchNormalization"]:
                spoil(graph, readers[0], "Mul", 1.5)
    return onnxruntime.InferenceSession(model.SerializeToString())


class Adapter(Toolchain):
    def describe(self):
        return {"version": "1.0"}

    def load(self, artifact, job):
        return session(artifact)

    def run(self, loaded, inputs, job):
        return loaded.run(None, inputs)
