"""TensorFlow graphs on disk, frozen or as a SavedModel: opened, described, run and cut."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import numpy as np
import tensorflow as tf

from nngate.worker.names import suggestion
from nngate.worker.values import Value, as_value, type_name

v1 = tf.compat.v1
SERVING = "serving_default"
HEAVY = 128 << 20  # Bytes of weights above which copies are avoided.
NOT_OPERATORS = {"Const", "NoOp", "Placeholder"}
# Operators that may have no consumer but are not outputs: leftovers of saving, checks and logs.
_NOT_OUTPUTS = {
    *NOT_OPERATORS,
    *("Assert", "Assign", "AssignVariableOp", "MergeSummary", "PlaceholderWithDefault"),
    *(
        "RestoreV2",
        "SaveV2",
        "ScalarSummary",
        "Switch",
        "VarIsInitializedOp",
        "IsVariableInitialized",
    ),
}


class Unreadable(Exception):
    """The file or the user's options for it are wrong, rather than the model in it."""


@dataclass
class Opened:
    session: Any
    inputs: dict[str, str]  # Each port's tensor.
    outputs: dict[str, str]


def node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def tensor_of(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def read_graph(path: str) -> Any:
    from google.protobuf import text_format

    graph = v1.GraphDef()
    with open(path, "rb") as file:
        data = file.read()
    try:
        if path.lower().endswith(".pbtxt"):
            text_format.Parse(data.decode("utf-8-sig"), graph)
        else:
            graph.ParseFromString(data)
    except Exception as error:
        raise Unreadable(f"it is not a TensorFlow graph, or it is cut short ({error})") from error
    if not graph.node or not all(node.op for node in graph.node):
        raise Unreadable("it is not a TensorFlow graph: it holds no operators")
    return graph


def leaves(graph: Any) -> list[str]:
    """The nodes that nothing reads and that compute something from an input."""
    read = {node_of(name) for node in graph.node for name in node.input}
    readers: dict[str, list[str]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(node_of(name), []).append(node.name)
    fed = _reach([node.name for node in graph.node if node.op == "Placeholder"], readers)
    by_name = {node.name: node for node in graph.node}

    def is_output(node: Any) -> bool:
        # An untaken branch of tf.cond ends in an Identity of a Switch.
        branch = node.op == "Identity" and by_name[node_of(node.input[0])].op == "Switch"
        return node.name not in read and node.op not in _NOT_OUTPUTS and not branch

    found = [node.name for node in graph.node if is_output(node)]
    return [name for name in found if name in fed] or found


def _reach(starts: Sequence[str], edges: dict[str, list[str]]) -> set[str]:
    seen, stack = set(starts), list(starts)
    while stack:
        fresh = set(edges.get(stack.pop(), ())) - seen
        seen |= fresh
        stack += fresh
    return seen


def needed(graph: Any, outputs: Sequence[str]) -> list[Any]:
    edges = {node.name: list(map(node_of, node.input)) for node in graph.node}
    kept = _reach(list(map(node_of, outputs)), edges)
    return [node for node in graph.node if node.name in kept]


@contextlib.contextmanager
def opened(path: str, outputs: Sequence[str] = ()) -> Iterator[Opened]:
    """Open a frozen graph or a SavedModel in a session, which both TensorFlow 1 and 2 offer."""
    config = v1.ConfigProto()
    if os.path.getsize(path) > HEAVY:  # Each pass of the optimisers would copy the weights.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        if os.path.isdir(path):
            signatures = v1.saved_model.loader.load(session, ["serve"], path).signature_def
            signature = signatures[signature_key(signatures)]
            sides = (signature.inputs, signature.outputs)
            yield Opened(session, *({k: side[k].name for k in sorted(side)} for side in sides))
            return
        graph = read_graph(path)
        tf.import_graph_def(graph, name="")
        outputs = outputs or [
            name for leaf in leaves(graph) for name in _results(session.graph, leaf)
        ]
        inputs = [node.name for node in needed(graph, outputs) if node.op == "Placeholder"]
        names = {node.name for node in graph.node}
        ends = {name: tensor_of(_tap(name) if _tap(name) in names else name) for name in outputs}
        yield Opened(session, {name: tensor_of(name) for name in inputs}, ends)


def _results(graph: Any, leaf: str) -> list[str]:
    """Return all outputs of a leaf, such as TopK's two, except BatchNorm's training outputs."""
    op = graph.get_operation_by_name(leaf)
    return [leaf, *(tensor.name for tensor in op.outputs[1:] if "BatchNorm" not in op.type)]


def _tap(output: str) -> str:
    return f"{output.replace(':', '_')}/as_output"


def tap_outputs(graph: Any, outputs: Sequence[str]) -> None:
    """Add an Identity after each output that other nodes read, as converters look for leaves."""
    read = {node_of(name) for node in graph.node for name in node.input}
    inner = [name for name in outputs if node_of(name) in read]
    if inner:
        with tf.Graph().as_default() as whole:
            tf.import_graph_def(graph, name="")
        for name in inner:
            node = graph.node.add(name=_tap(name), op="Identity", input=[name])
            node.attr["T"].type = whole.get_tensor_by_name(tensor_of(name)).dtype.as_datatype_enum


def signature_key(signatures: Any) -> str:
    keys = [key for key in signatures if not key.startswith("__")]
    if SERVING not in keys and len(keys) != 1:
        raise Unreadable(f"it has no {SERVING} signature, but {sorted(keys)}")
    return SERVING if SERVING in keys else str(keys[0])


_STORING = ("Const", "Identity", "VarHandleOp", "VariableV2", "ReadVariableOp", "Placeholder")


def describe(model: Opened) -> dict[str, Any]:
    graph = model.session.graph

    def port(name: str, tensor: str) -> dict[str, Any]:
        found = graph.get_tensor_by_name(tensor)
        shape = None if found.shape.dims is None else found.shape.as_list()
        dtype = type_name(as_value(np.zeros(0, found.dtype.as_numpy_dtype)))
        return {"name": name, "tensor": tensor, "dtype": dtype, "shape": shape}

    definition = graph.as_graph_def()
    nodes = list(with_functions(definition, needed(definition, list(model.outputs.values()))))
    ops = {node.op for node in nodes}
    numbers = {node.attr[key].type for node in nodes for key in ("T", "dtype") if key in node.attr}
    quantised = any(op.startswith(("FakeQuant", "Quantize")) for op in ops)
    # A node that only stores or forwards an fp16 weight does no fp16 arithmetic.
    working = [node for node in nodes if node.op not in _STORING]
    made = {n.attr[key].type for n in working for key in ("T", "dtype", "DstT") if key in n.attr}
    halves = {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum}
    unrounded = bool(halves & numbers) and not (halves & made or quantised)
    return {
        "inputs": [port(*item) for item in model.inputs.items()],
        "outputs": [{**port(*item), "unrounded": unrounded} for item in model.outputs.items()],
        "ops": sorted(ops - NOT_OPERATORS),
        "types": sorted(tf.as_dtype(number).name for number in numbers if number),
        "quantised": quantised,
    }


def with_functions(graph: Any, nodes: list[Any]) -> Iterator[Any]:
    functions = {function.signature.name: function for function in graph.library.function}
    while nodes:
        node = nodes.pop()
        yield node
        for name in (node.op, *(attribute.func.name for attribute in node.attr.values())):
            if name in functions:
                nodes += functions.pop(name).node_def


def run(model: Opened, inputs: Sequence[Value]) -> list[Value]:
    feeds = dict(zip(model.inputs.values(), inputs))
    return list(map(as_value, model.session.run(list(model.outputs.values()), feeds)))


def cut(graph: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """The part of a graph that computes `outputs`, with placeholders for the nodes `inputs`."""
    names = [node.name for node in graph.node]
    for name in map(node_of, (*inputs, *outputs)):
        if name not in names:
            near = suggestion(name, names)
            raise Unreadable(f"it has no node {name!r}{near}")
    part = v1.GraphDef()
    part.CopyFrom(graph)
    if inputs:
        with tf.Graph().as_default() as whole:
            tf.import_graph_def(graph, name="")
        nodes = {node.name: node for node in part.node}
        for name in inputs:
            tensor = whole.get_tensor_by_name(tensor_of(name))
            if tensor.value_index:
                raise Unreadable(f"it can be cut only at a node's first output, not at {name}")
            with tf.Graph().as_default():
                stand_in = v1.placeholder(tensor.dtype, tensor.shape, name=node_of(name))
            nodes[node_of(name)].CopyFrom(stand_in.op.node_def)
    kept = {node.name for node in needed(part, outputs)}
    for name in inputs:
        if node_of(name) not in kept:
            raise Unreadable(f"its outputs do not depend on {name}")
    for position in reversed(range(len(part.node))):
        if part.node[position].name not in kept:
            del part.node[position]
    return part
