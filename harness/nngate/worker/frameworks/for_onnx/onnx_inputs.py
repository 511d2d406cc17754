"""What an ONNX graph tells about its inputs: the sizes that fit, and what the values are for."""

from __future__ import annotations

import functools
import os
from typing import Any, Iterator, Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from nngate.worker import onnx_types
from nngate.worker.frameworks import input_uses
from nngate.worker.frameworks.for_onnx import onnx_weights
from nngate.worker.frameworks.for_onnx.onnx_read import subgraphs

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_BIG_SIDE = 32


def size_hints(model: str, shapes: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """What the graph says about the inputs' open dimensions, which have names in `shapes`.

    `fixed` has those that must have one size, `caches` those along which the graph extends an
    input, and `sides` the sizes that its constants suggest for the rest.
    """
    graph = onnx.shape_inference.infer_shapes(_with_shapes(model, shapes)).graph
    known, fixed, caches = _shapes(graph), {}, set()
    sides: set[int] = set()
    names = {side for shape in shapes.values() for side in shape if isinstance(side, str)}
    for node in _nodes(graph):
        for pair in _equal_sides(node, [known.get(name) for name in node.input]):
            sizes = [side for side in pair if isinstance(side, int)]
            if len(sizes) == 1 and names.isdisjoint(pair):
                sides.update(size for size in sizes if size >= _BIG_SIDE)
            fixed.update({name: sizes[0] for name in names.intersection(pair) if sizes})
        if node.op_type == "Concat" and node.input[0] in shapes:
            axis = _attributes(node)["axis"]
            if len(shapes[node.input[0]]) > 2 and node.input[-1] not in shapes:
                caches.update(names.intersection([shapes[node.input[0]][axis]]))
        if node.op_type in ("GroupQueryAttention", "MultiHeadAttention", "Attention"):
            pasts = (shapes[name] for name in node.input[3:] if len(shapes.get(name, ())) > 3)
            caches.update(names.intersection(shape[-2] for shape in pasts))
    return {"fixed": fixed, "caches": sorted(caches), "sides": sorted(sides)}


def uses(model: str, shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """Each input's use, and whether shape inference accepts these shapes."""
    fed = _with_shapes(model, shapes)
    try:
        graph, fits = onnx.shape_inference.infer_shapes(fed, False, True, True).graph, True
    except onnx.shape_inference.InferenceError:
        graph, fits = onnx.shape_inference.infer_shapes(fed).graph, False
    known = {
        name: [side if isinstance(side, int) else None for side in shape]
        for name, shape in _shapes(graph).items()
    }
    nodes = [
        input_uses.Node(node.op_type, list(node.input), list(node.output), _attributes(node))
        for node in _nodes(graph)
    ]
    wiring = input_uses.Wiring(nodes, known, dict(_constants(graph)))
    types = {
        info.name: onnx_types.NAMES.get(info.type.tensor_type.elem_type, "") for info in graph.input
    }
    return {"fits": fits, "uses": {n: wiring.use_of(n, "float" in types[n]) for n in shapes}}


def _equal_sides(node: Any, shapes: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """The pairs of sides of a node's inputs that have to agree."""
    op, given = node.op_type, _attributes(node)
    if len(shapes) < 2 or not (shapes[0] and shapes[1]):
        return
    x, w = shapes[:2]
    if op == "Conv" and len(x) > 2 and isinstance(w[1], int):
        yield x[1], w[1] * given.get("group", 1)
    elif op == "ConvTranspose" and len(x) > 2:
        yield x[1], w[0]
    elif op == "MatMul":
        yield x[-1], w[-min(len(w), 2)]
    elif op == "Gemm":
        yield x[0 if given.get("transA") else -1], w[-1 if given.get("transB") else 0]
    elif op in ("LSTM", "GRU", "RNN", "LayerNormalization"):
        yield x[-1], w[-1]
    elif op in _ELEMENTWISE:
        yield from (pair for pair in zip(x[::-1], w[::-1]) if 1 not in pair)
    elif op == "Concat" and len(x) == len(w):
        yield from (pair for axis, pair in enumerate(zip(x, w)) if axis != given["axis"] % len(x))


def _with_shapes(path: str, shapes: Mapping[str, Sequence[Any]]) -> Any:
    model = onnx.load_model_from_string(_without_weights(path, os.stat(path).st_mtime_ns))
    for info in (info for info in model.graph.input if info.name in shapes):
        number = info.type.tensor_type.elem_type
        info.CopyFrom(helper.make_tensor_value_info(info.name, number, shapes[info.name]))
    return model


@functools.lru_cache(maxsize=1)
def _without_weights(path: str, changed: int) -> bytes:
    """The model with inputs in place of its large constants, and with no shapes to go stale."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    graph = model.graph
    onnx_weights.take_out(graph)
    for info in (info for info in graph.output if info.type.HasField("tensor_type")):
        info.type.tensor_type.ClearField("shape")
    slim = helper.make_graph(graph.node, "slim", graph.input, graph.output, graph.initializer)
    return bytes(
        helper.make_model(
            slim, opset_imports=model.opset_import, functions=model.functions
        ).SerializeToString()
    )


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def _nodes(graph: Any) -> Iterator[Any]:
    return (node for each in _graphs(graph) for node in each.node)


def _shapes(graph: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for each in _graphs(graph):
        for info in (*each.input, *each.value_info, *each.output):
            if info.type.tensor_type.HasField("shape"):
                found[info.name] = [
                    side.dim_value if side.HasField("dim_value") else side.dim_param or None
                    for side in info.type.tensor_type.shape.dim
                ]
        found.update({tensor.name: list(tensor.dims) for tensor in each.initializer})
    return found


def _constants(graph: Any) -> Iterator[tuple[str, Any]]:
    tensors = [(t.name, t) for each in _graphs(graph) for t in each.initializer]
    for node in (node for node in _nodes(graph) if node.op_type == "Constant"):
        tensors += [(node.output[0], a.t) for a in node.attribute if a.name == "value"]
    return ((name, numpy_helper.to_array(t)) for name, t in tensors if onnx_weights.is_small(t))


def _attributes(node: Any) -> dict[str, Any]:
    """The whole numbers among them. A type is given by its name."""
    found = {a.name: a.i for a in node.attribute if a.type == a.INT}
    return {**found, "to": onnx_types.NAMES.get(found["to"])} if "to" in found else found
