"""Summarises a TensorFlow file, even one that TensorFlow cannot import."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from nngate.worker.frameworks.for_tensorflow import tensorflow_graph as graphs


def outline(path: str, kind: str) -> dict[str, Any]:
    """Return the file's operator counts, its producer, and the ports that its nodes declare."""
    release = ""
    if kind == "graph":
        graph = graphs.read_graph(path)
        nodes = list(graph.node)
    else:
        meta = _meta_graph(path, kind)
        graph, release = meta.graph_def, meta.meta_info_def.tensorflow_version
        nodes = graphs.needed(graph, graphs.leaves(graph))  # Leaves out the saver's nodes.
        if meta.signature_def:
            results = meta.signature_def[graphs.signature_key(meta.signature_def)].outputs
            nodes = graphs.needed(graph, [each.name for each in results.values()])
    counts = Counter(node.op for node in graphs.with_functions(graph, list(nodes)))
    by_name = {node.name: node for node in graph.node}
    version = f"graph version {graph.versions.producer}" * bool(graph.versions.producer)
    return {
        "counts": {op: n for op, n in counts.items() if op not in graphs.NOT_OPERATORS},
        "producer": ", ".join(filter(None, [release and f"TensorFlow {release}", version])),
        "inputs": [_port(node) for node in nodes if node.op == "Placeholder"],
        "outputs": [_port(by_name[name]) for name in graphs.leaves(graph)],
    }


def _meta_graph(path: str, kind: str) -> Any:
    from google.protobuf import text_format

    saved = kind == "saved_model"
    message = saved_model_pb2.SavedModel() if saved else graphs.v1.MetaGraphDef()
    file = os.path.join(path, "saved_model.pb") if saved else path
    try:
        with open(file if os.path.exists(file) else f"{file}txt", "rb") as stream:
            if os.path.exists(file):
                message.ParseFromString(stream.read())
            else:
                text_format.Parse(stream.read(), message)
        return message.meta_graphs[0] if saved else message
    except Exception as error:
        raise graphs.Unreadable(f"it is damaged, or cut short ({error})") from error


def _port(node: Any) -> dict[str, Any]:
    numbers = [node.attr[key].type for key in ("dtype", "T") if key in node.attr]
    shape = node.attr["shape"].shape if "shape" in node.attr else None
    known = shape is not None and not shape.unknown_rank
    return {
        "name": node.name,
        "dtype": tf.as_dtype(numbers[0]).name if numbers else "unknown",
        "shape": [d.size if d.size >= 0 else None for d in shape.dim] if shape and known else None,
    }
