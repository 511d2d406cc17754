"""Extracts parts of an ONNX model as separate models."""

from __future__ import annotations

import functools
import os
from typing import Any, Iterator

import onnx
from onnx import helper, numpy_helper

from nngate.worker import onnx_types
from nngate.worker.frameworks.for_onnx import onnx_read, onnx_weights
from nngate.worker.frameworks.random_weights import disguised
from nngate.worker.values import Narrow, Value

_SETTINGS = ("Resize", "Upsample")  # Their float inputs are scales and regions, not weights.
_LARGEST_CHECKED = 8 << 20


@functools.lru_cache(maxsize=1)
def _loaded(path: str) -> Any:
    return onnx.load(path, format="protobuf")


def _reads(node: Any) -> Iterator[str]:
    """Yield a node's inputs, including those that its subgraphs read from the outer scope."""
    yield from filter(None, node.input)
    for graph in onnx_read.subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in _reads(inner)]
        yield from (n for n in (*read, *(end.name for end in graph.output)) if n not in own)


def nodes(model: str) -> list[dict[str, Any]]:
    """List the nodes, except constants. A tensor that none writes is an input or a weight."""
    return [
        {
            "key": number,
            "name": node.name or next(filter(None, node.output), ""),
            "op": node.op_type,
            "inputs": list(_reads(node)),
            "outputs": list(filter(None, node.output)),
        }
        for number, node in enumerate(_loaded(model).graph.node)
        if node.op_type != "Constant"
    ]


def cut(
    model: str,
    folder: str,
    keys: list[int],
    inputs: dict[str, Any],
    constants: dict[str, Value],
    outputs: dict[str, Any],
    seed: int | None,
) -> dict[str, Any]:
    """Write the nodes `keys` as a model, and return its facts.

    `inputs` and `outputs` give types and shapes. With a `seed`, the weights are made random.
    """
    whole, chosen = _loaded(model), set(keys)
    read = {name for key in keys for name in _reads(whole.graph.node[key])} | set(outputs)
    part = onnx.ModelProto(ir_version=max(whole.ir_version, 4), producer_name="nngate")
    part.opset_import.extend(whole.opset_import)
    part.functions.extend(whole.functions)
    graph = part.graph
    graph.name = whole.graph.name
    graph.node.extend(
        node
        for key, node in enumerate(whole.graph.node)
        if key in chosen or (node.op_type == "Constant" and node.output[0] in read)
    )
    graph.initializer.extend(each for each in whole.graph.initializer if each.name in read)
    graph.sparse_initializer.extend(
        each for each in whole.graph.sparse_initializer if each.values.name in read
    )
    graph.initializer.extend(_tensor(name, value) for name, value in constants.items())
    declared = {info.name: info for info in (*whole.graph.input, *whole.graph.output)}
    for ports, forms in ((graph.input, inputs), (graph.output, outputs)):
        ports.extend(_port(name, form, declared.get(name)) for name, form in forms.items())
    if seed is not None:
        _randomise_weights(graph, seed)
    path = os.path.join(folder, "model.onnx")
    sidecars = onnx_weights.save(part, path)
    if not sidecars and os.path.getsize(path) < _LARGEST_CHECKED and None not in outputs.values():
        return onnx_read.inspect_file(path)
    return {**onnx_read.describe(part, {}), "path": path, "sidecars": sidecars}


def _tensor(name: str, value: Any) -> Any:
    if not isinstance(value, Narrow):
        return numpy_helper.from_array(value, name)
    kind, data = onnx_types.NUMBERS[value.dtype], value.packed().tobytes()
    return onnx.TensorProto(name=name, data_type=kind, dims=value.shape, raw_data=data)


def _port(name: str, form: Any, declared: Any) -> Any:
    if declared is not None and not declared.type.HasField("tensor_type"):
        return declared
    if form is None:
        return onnx.ValueInfoProto(name=name)
    if isinstance(form, list):
        kind = onnx_types.NUMBERS[form[0]["dtype"]] if form else onnx.TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, onnx_types.NUMBERS[form["dtype"]], form["shape"])


def _randomise_weights(graph: Any, seed: int) -> None:
    settings = {name for node in graph.node if node.op_type in _SETTINGS for name in node.input[1:]}
    quantised = {
        name
        for node in graph.node
        if node.op_type.startswith(("Dequant", "QLinear"))
        for name in node.input
    }
    stored = [(tensor.name, tensor) for tensor in graph.initializer]
    stored += [(each.values.name, each.values) for each in graph.sparse_initializer]
    for node in graph.node:
        stored += [(node.output[0], a.t) for a in node.attribute if a.HasField("t")]
        for inner in onnx_read.subgraphs(node):
            _randomise_weights(inner, seed)
    for name, tensor in stored:
        if name not in settings:
            drawn = disguised(numpy_helper.to_array(tensor), f"{seed} {name}", name in quantised)
            tensor.CopyFrom(numpy_helper.from_array(drawn, tensor.name))
