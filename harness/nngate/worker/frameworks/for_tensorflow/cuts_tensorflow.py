"""Extracts parts of a frozen TensorFlow graph as separate graphs."""

from __future__ import annotations

import functools
import os
from typing import Any

import tensorflow as tf

from nngate.worker.frameworks.for_tensorflow import tensorflow_graph as graphs
from nngate.worker.frameworks.for_tensorflow.tensorflow_graph import node_of, v1
from nngate.worker.frameworks.random_weights import disguised
from nngate.worker.names import without_zero
from nngate.worker.values import Value, as_value

_loaded = functools.lru_cache(maxsize=1)(graphs.read_graph)
_IDLE = ("Const", "Placeholder", "NoOp")


def _reads(node: Any) -> list[str]:
    return [without_zero(name) for name in node.input if not name.startswith("^")]


def _weights(graph: Any) -> set[str]:
    """The constants, and the Identity nodes that freezing leaves after each."""
    found = {node.name for node in graph.node if node.op == "Const"}
    while True:
        more = {n.name for n in graph.node if n.op == "Identity" and _reads(n)[0] in found} - found
        if not more:
            return found
        found |= more


def nodes(model: str) -> list[dict[str, Any]]:
    graph = _loaded(model)
    weights, further = _weights(graph), {n for node in graph.node for n in _reads(node) if ":" in n}
    with tf.Graph().as_default() as whole:
        tf.import_graph_def(graph, name="")
    found = []
    for key, node in enumerate(graph.node):
        if node.op not in _IDLE and node.name not in weights:
            results = [without_zero(t.name) for t in whole.get_operation_by_name(node.name).outputs]
            # A batch normalisation's extra outputs are only for training.
            kept = [
                n for n in results if ":" not in n or n in further or "BatchNorm" not in node.op
            ]
            found.append(
                {
                    "key": key,
                    "name": node.name,
                    "op": node.op,
                    "inputs": _reads(node),
                    "outputs": kept,
                }
            )
    return found


def values(model: str, inputs: dict[str, Value], names: list[str]) -> dict[str, Value]:
    """Return the values of the named tensors, except those in a branch that is not taken."""

    def fetched(wanted: list[str]) -> dict[str, Value]:
        try:
            found = session.run(list(map(graphs.tensor_of, wanted)), feeds)
            return dict(zip(wanted, map(as_value, found)))
        except (tf.errors.OpError, ValueError, TypeError):
            half = len(wanted) // 2
            return {**fetched(wanted[:half]), **fetched(wanted[half:])} if half else {}

    feeds = {graphs.tensor_of(name): value for name, value in inputs.items()}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(_loaded(model), name="")
        return fetched(names)


def cut(
    model: str,
    folder: str,
    keys: list[int],
    inputs: dict[str, Any],
    constants: dict[str, Any],
    outputs: dict[str, Any],
    seed: int | None,
) -> dict[str, Any]:
    """Write the nodes `keys` as a graph, like `cuts_onnx.cut`.

    A placeholder or a constant has only one output, so one that replaces `node:1` gets a new name.
    """
    whole, part = _loaded(model), v1.GraphDef()
    part.versions.CopyFrom(whole.versions)
    part.library.CopyFrom(whole.library)
    names = {name: name.replace(":", "/output_") for name in (*inputs, *constants)}
    with tf.Graph().as_default() as ends:
        for name, form in inputs.items():
            v1.placeholder(tf.as_dtype(form["dtype"]), form["shape"], f"{names[name]}/")
        for name, value in constants.items():
            tf.constant(value, name=f"{names[name]}/")
    part.node.extend(ends.as_graph_def().node)

    by_name, weights = {node.name: node for node in whole.node}, _weights(whole)
    kept = {whole.node[key].name for key in keys}
    stack = [name for each in kept for name in _reads(by_name[each])]
    while stack:
        name = stack.pop()
        if name in weights and name not in kept:
            kept.add(name)
            stack += _reads(by_name[name])
    for node in (node for node in whole.node if node.name in kept):
        copy = part.node.add()
        copy.CopyFrom(node)
        after = [name for name in node.input if name.startswith("^") and node_of(name) in kept]
        copy.input[:] = [*(names.get(name, name) for name in _reads(node)), *after]
        for key in [key for key in copy.attr if key in ("_output_shapes", "_class")]:
            del copy.attr[key]
    for node in part.node if seed is not None else ():
        if node.op == "Const" and node.attr["dtype"].type != tf.string.as_datatype_enum:
            drawn = disguised(tf.make_ndarray(node.attr["value"].tensor), f"{seed} {node.name}")
            node.attr["value"].tensor.CopyFrom(v1.make_tensor_proto(drawn))

    graphs.tap_outputs(part, list(outputs))
    path = os.path.join(folder, "model.pb")
    with open(path, "wb") as file:
        file.write(part.SerializeToString())
    with graphs.opened(path, list(outputs)) as opened:
        return {**graphs.describe(opened), "path": path, "format": "pb", "renamed": names}
