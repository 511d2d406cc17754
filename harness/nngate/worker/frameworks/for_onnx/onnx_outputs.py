"""Finds how precise each output of an ONNX model can be."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from nngate.worker.arithmetic.codes import limits
from nngate.worker.frameworks import rounding

_QUANTISING = ("QuantizeL", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "QEmbed")
# These take quantised tensors, and round nothing.
_TAKE_CODES = (
    "DequantizeL",
    "ConvInteger",
    "MatMulInteger",
    "MatMulNBits",
    "GatherBlock",
    "NhwcMax",
)
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_WIDE = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
# Operators whose output values are copied from their first input.
_MOVES = {
    *("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"),
    *("Gather", "Slice", "Split", "DepthToSpace", "SpaceToDepth", "Relu", "MaxPool"),
}


def is_quantised(op: str) -> bool:
    return op.startswith((*_QUANTISING, *_TAKE_CODES))


def unrounded(model: Any, coarse: bool) -> set[str]:
    """Return the outputs that are computed in fp32 or better.

    `coarse` says whether the model uses a lower precision anywhere. If not, the set is empty.
    """
    graph = model.graph
    nested = model.functions or any(a.HasField("g") for n in graph.node for a in n.attribute)
    if not coarse or nested:
        return set()
    stored = [name for name, tensor in _constants(graph).items() if tensor.data_type in _HALVES]
    stored += [info.name for info in graph.input if info.type.tensor_type.elem_type in _HALVES]
    nodes = (rounding.Node(list(filter(None, n.input)), n.output, _effect(n)) for n in graph.node)
    wide = {info.name for info in graph.output if info.type.tensor_type.elem_type in _WIDE}
    return wide - rounding.rounded(nodes, stored)


def _effect(node: Any) -> str:
    types = [a.i for a in node.attribute if a.name in ("to", "dtype", "output_dtype")]
    types += [a.t.data_type for a in node.attribute if node.op_type == "ConstantOfShape"]
    if node.op_type.startswith(_QUANTISING) or any(each in _HALVES for each in types):
        return "rounds"
    if node.op_type == "Cast":
        return "widens"
    return "moves" if node.op_type in _MOVES else ""


def step_of(graph: Any, output: str) -> float:
    """The scale of the DequantizeLinear that an output comes from, or 0."""
    writers = {name: node for node in graph.node for name in node.output}
    node = writers.pop(output, None)
    while node is not None and node.op_type in _MOVES and node.input:
        node = writers.pop(node.input[0], None)
    if node is None or node.op_type != "DequantizeLinear" or len(node.input) < 2:
        return 0.0
    scale = _constants(graph).get(node.input[1])
    if scale is None or scale.data_location == onnx.TensorProto.EXTERNAL:
        return 0.0
    return float(np.abs(numpy_helper.to_array(scale).astype(np.float64)).max(initial=0))


def span_of(graph: Any, name: str) -> list[float] | None:
    """The range of the QuantizeLinear that reads an input, if it has one scale."""
    constants = _constants(graph)
    for node in graph.node:
        given = [constants.get(each) for each in node.input[1:] if each]
        inside = all(t is not None and t.data_location != t.EXTERNAL for t in given)
        if node.op_type == "QuantizeLinear" and node.input[0] == name and given and inside:
            scale, zero = [*map(numpy_helper.to_array, given), np.uint8(0)][:2]
            if scale.size == 1 and "int" in zero.dtype.name:
                return [
                    (end - int(zero.item())) * float(scale.item())
                    for end in limits(zero.dtype.name)
                ]
    return None


def _constants(graph: Any) -> dict[str, Any]:
    found = {tensor.name: tensor for tensor in graph.initializer}
    found.update({each.values.name: each.values for each in graph.sparse_initializer})
    for node in (node for node in graph.node if node.op_type == "Constant" and node.output):
        for each in node.attribute:
            if each.HasField("t") or each.name == "value_float":
                plain = numpy_helper.from_array(np.array(each.f, np.float32))
                found[node.output[0]] = each.t if each.HasField("t") else plain
    return found
