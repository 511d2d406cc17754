"""What a .tflite's graph uses its inputs for."""

from __future__ import annotations

from typing import Any, Sequence

from nngate.worker.frameworks import input_uses
from nngate.worker.frameworks.for_litert import tflite_file as file

# ONNX's names, where they are more than the same words in another case.
_NAMES = {
    "EXPAND_DIMS": "Unsqueeze",
    "STRIDED_SLICE": "Identity",
    "SLICE": "Identity",
    "BROADCAST_TO": "Expand",
    "GATHER_ND": "GatherND",
    "EMBEDDING_LOOKUP": "Gather",
    "CONCATENATION": "Concat",
    "SELECT": "Where",
    "SELECT_V2": "Where",
    "NOT_EQUAL": "Equal",
    "TOPK_V2": "TopK",
    "SPLIT": "",  # Its inputs have another order.
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
}


def uses(model: str) -> Sequence[Any]:
    """The use of each input, in the model's order."""
    return _uses(file.read(model))


def _uses(model: Any) -> Sequence[Any]:
    graph, nodes = model.subgraphs[0], []
    for operator in graph.operators or ():
        op, inputs = file.name_of(model, operator), list(map(str, operator.inputs))
        types = [file.TYPES[graph.tensors[number].type] for number in operator.outputs]
        nodes.append(
            input_uses.Node(
                _NAMES.get(op, op.title().replace("_", "")),
                inputs[::-1] if op == "EMBEDDING_LOOKUP" else inputs,
                list(map(str, operator.outputs)),
                {**file.options_of(operator), "to": next(iter(types), None)},
            )
        )
    tensors = {str(number): tensor for number, tensor in enumerate(graph.tensors)}
    shapes = {name: file.shape_of(tensor) for name, tensor in tensors.items()}
    plain = ("int32", "int64", "float32")
    constants = {
        name: file.constant(model, tensor)
        for name, tensor in tensors.items()
        if set(shapes[name]) <= {1} and file.TYPES[tensor.type] in plain
    }
    wiring = input_uses.Wiring(nodes, shapes, constants)
    ports = [(str(number), graph.tensors[number]) for number in graph.inputs]
    return [
        None if file.parameters(tensor) else wiring.use_of(name, "float" in file.TYPES[tensor.type])
        for name, tensor in ports
    ]
