"""Loads an ONNX model as a graph of NumPy functions, for exact runs and controls."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nngate.worker import onnx_types
from nngate.worker.arithmetic import graph as roles
from nngate.worker.arithmetic.floats import HALVES, widened
from nngate.worker.arithmetic.graph import Gap, Graph, Node
from nngate.worker.frameworks.for_onnx import onnx_kernels, onnx_lower, onnx_weights
from nngate.worker.frameworks.for_onnx.onnx_read import subgraphs

FULLEST_OPSET = 21  # ONNX's evaluator lacks or mistakes many operators of older opsets.
_JOINS = ("Concat", "Where", "Max", "Min", "Pad", "ScatterND", "ScatterElements")
_MOVES = (
    *("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"),
    *("Gather", "GatherND", "GatherElements", "Slice", "Split", "DepthToSpace", "SpaceToDepth"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Dropout", "Trilu"),
)
_ROLES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MatMul", "Gemm"), roles.PRODUCT),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), roles.RECURRENT),
    **dict.fromkeys((*_MOVES, *_JOINS), roles.MOVE),
    **dict.fromkeys(("Relu", "Clip"), roles.CLAMP),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"), roles.MEAN),
    **dict.fromkeys(("Shape", "Size"), roles.SHAPE),
    "QuantizeLinear": roles.QUANTISE,
    "DequantizeLinear": roles.DEQUANTISE,
}
# The operators whose other float inputs are settings, which no converter rounds.
_ONE_OPERAND = (
    *(*_MOVES, "Resize", "Upsample", "BatchNormalization", "RoiAlign", "MaxRoiPool", "Pow"),
    *("QuantizeLinear", "DequantizeLinear"),
)


def load(model: Any) -> Graph:
    """The model is taken apart."""
    graph = model.graph
    if any(map(subgraphs, graph.node)) or graph.sparse_initializer:
        raise Gap("it has a branch, a loop or a sparse tensor")
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = [info.name for info in graph.input if info.name not in constants]
    outputs = [info.name for info in graph.output]
    onnx_weights.take_out(graph)
    if min((e.version for e in model.opset_import if not e.domain), default=99) < FULLEST_OPSET:
        with contextlib.suppress(Exception):
            model = converted(model, FULLEST_OPSET)
    elif model.functions:
        model = converted(model, 0)
    halves = half_tensors(model)
    onnx_lower.lower(model)
    constants.update({t.name: numpy_helper.to_array(t) for t in model.graph.initializer})
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    nodes = [node for proto in model.graph.node for node in _nodes(proto, opsets)]
    loaded = Graph(inputs, outputs, nodes, constants, halves)
    for proto in model.graph.node:
        if proto.op_type == "BatchNormalization":
            _fold(loaded, proto)
    return loaded


def converted(model: Any, opset: int) -> Any:
    """The model with its functions inlined, and at `opset` unless that is 0."""
    from onnx import version_converter

    del model.graph.value_info[:]  # The converter fails on a stale entry.
    for port in model.graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    if model.functions:  # The converter would drop them.
        from onnx import inliner

        model = inliner.inline_local_functions(model)
    newest = onnx.defs.onnx_opset_version()
    return version_converter.convert_version(model, min(opset, newest)) if opset else model


def half_tensors(model: Any) -> dict[str, str]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    types = {info.name: onnx_types.NAMES.get(info.type.tensor_type.elem_type) for info in infos}
    for node in graph.node:  # onnx infers nothing for onnxruntime's own operators, or after them.
        for name in node.output:
            types[name] = types.get(name) or types.get(node.input[0] if node.input else "")
    return {name: kind for name, kind in types.items() if kind is not None and kind in HALVES}


def _nodes(proto: Any, opsets: Mapping[str, int]) -> Iterator[Node]:
    op, inputs, outputs = proto.op_type, list(proto.input), list(proto.output)
    given = {a.name: helper.get_attribute_value(a) for a in proto.attribute}
    inner = f"{outputs[0]}/inner"

    def node(op: str, inputs: Sequence[str], outputs: Sequence[str], compute: Any = None) -> Node:
        # Of a Gemm's weights, transB tells the axis of the columns.
        axis = {"Conv": 0, "ConvTranspose": 1}.get(op, 0 if given.get("transB") else -1)
        compute = compute or onnx_kernels.KERNELS.get(op)
        own = compute and len(outputs) == 1
        kernel = _one_output(compute, given) if own else _evaluated(proto, opsets)
        operands = 1 if op in _ONE_OPERAND else None
        return Node(proto.name, op, inputs, outputs, kernel, _ROLES.get(op, ""), operands, axis)

    if proto.domain not in ("", "ai.onnx", "ai.onnx.ml", onnx_lower.MICROSOFT):
        raise Gap(f"it has the operator {proto.domain}.{op}")
    if op == "DynamicQuantizeLinear":
        yield Node(proto.name, op, inputs, outputs[1:], onnx_kernels.dynamic_parameters)
        yield node("QuantizeLinear", [*inputs, *outputs[1:]], outputs[:1])
    elif op == "MatMulNBits":
        yield node("DequantizeLinear", inputs[1:5], [inner], onnx_kernels.block_weights)
        yield node("MatMul", [inputs[0], inner, *inputs[5:]], outputs, _product_and_bias)
    elif op == "Attention" and proto.domain == onnx_lower.MICROSOFT:
        yield node(op, inputs, outputs, onnx_kernels.self_attention)
    elif op == "GatherBlockQuantized":
        yield node("DequantizeLinear", [inputs[0], *inputs[2:]], [inner], onnx_kernels.block_table)
        yield node("Gather", [inner, inputs[1]], outputs, _gather)
    else:
        yield node(op, inputs, outputs)


def _one_output(kernel: Callable[..., Any], given: Mapping[str, Any]) -> Callable[..., list[Any]]:
    return lambda *inputs: [kernel(given, *inputs)]


def _product_and_bias(given: Any, x: Any, w: Any, bias: Any = None) -> Any:
    return x @ w + (0 if bias is None else bias)


def _gather(given: Any, table: Any, indices: Any) -> Any:
    return np.take(table, indices, given.get("gather_axis", 0))


def _evaluated(proto: Any, opsets: Mapping[str, int]) -> Callable[..., Sequence[Any]]:
    """The node as ONNX's evaluator computes it."""
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(proto, opsets=dict(opsets))
    except NotImplementedError as error:
        raise Gap(f"it has the operator {proto.op_type}") from error
    return partial(_evaluate, evaluator, list(proto.input), list(proto.output))


def _evaluate(evaluator: Any, inputs: list[str], outputs: list[str], *values: Any) -> list[Any]:
    found = evaluator.run(None, dict(zip(inputs, values)), intermediate=True)
    return [found.get(name) for name in outputs]


def _fold(graph: Graph, norm: Any) -> None:
    """Mark a BatchNormalization that converters fold into the convolution before it."""
    source, (_, scale, _, _, variance) = graph.writers.get(norm.input[0]), norm.input
    alone = len(graph.readers[norm.input[0]]) == 1 and {scale, variance} <= set(graph.constants)
    if source and source.op == "Conv" and alone:
        epsilon = next((a.f for a in norm.attribute if a.name == "epsilon"), 1e-5)
        factor, spread = (widened(graph.constants[name]) for name in (scale, variance))
        source.gain = factor / np.sqrt(spread + epsilon)
        graph.writers[norm.output[0]].role = roles.FOLDED
