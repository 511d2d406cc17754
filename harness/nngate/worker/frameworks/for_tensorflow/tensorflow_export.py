"""Exports Keras models, checkpoints and SavedModels to the formats that toolchains take."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import tensorflow as tf

from nngate.worker.frameworks.for_tensorflow import tensorflow_graph as graphs
from nngate.worker.frameworks.for_tensorflow.tensorflow_graph import SERVING, node_of, v1
from nngate.worker.frameworks.for_tensorflow.tensorflow_lite import RELEASE


def freeze_keras(model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    if RELEASE < (2, 0):
        return _freeze_session(tf.keras.backend.get_session(), _named_outputs(model, outputs))
    return _freeze_function(_serving(model, inputs, outputs).get_concrete_function())


def save_keras(model: Any, inputs: Sequence[str], outputs: Sequence[str], path: str) -> None:
    if RELEASE < (2, 0):
        session = tf.keras.backend.get_session()
        results = [session.graph.get_tensor_by_name(n) for n in _named_outputs(model, outputs)]
        v1.saved_model.simple_save(
            session, path, dict(zip(inputs, model.inputs)), dict(zip(outputs, results))
        )
    elif RELEASE >= (2, 16):  # Keras 3 has its own export API.
        archive = tf.keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint(
            SERVING, _serving(model, inputs, outputs).python_function, _specs(model, inputs)
        )
        archive.write_out(path)
    else:
        tf.saved_model.save(model, path, signatures={SERVING: _serving(model, inputs, outputs)})


def freeze_saved_model(path: str) -> tuple[Any, list[str]]:
    """The frozen graph and its outputs."""
    if RELEASE < (2, 0):
        with graphs.opened(path) as model:
            return _freeze_session(model.session, list(model.outputs.values())), list(
                model.outputs.values()
            )
    loaded = tf.saved_model.load(path, tags=["serve"])
    function = loaded.signatures[graphs.signature_key(loaded.signatures)]
    return _freeze_function(function), sorted(function.structured_outputs)


def freeze_checkpoint(meta: str, outputs: Sequence[str]) -> Any:
    with tf.Graph().as_default(), v1.Session() as session:
        try:
            saver = v1.train.import_meta_graph(meta, clear_devices=True)
            if saver:
                saver.restore(session, meta[: -len(".meta")])
        except Exception as error:
            raise graphs.Unreadable(f"the checkpoint cannot be restored: {error}") from error
        graph = session.graph.as_graph_def()
        if graph.node and not outputs and session.graph.get_collection("train_op"):
            raise graphs.Unreadable("it is a training graph: name the results with --output-names")
        return _freeze_session(session, outputs or graphs.leaves(graph))


def save_graph(model: graphs.Opened, path: str) -> None:
    """Save a frozen graph as a SavedModel."""
    find = model.session.graph.get_tensor_by_name
    ends = (
        {name: find(tensor) for name, tensor in side.items()}
        for side in (model.inputs, model.outputs)
    )
    v1.saved_model.simple_save(model.session, path, *ends)


def _named_outputs(model: Any, names: Sequence[str]) -> list[str]:
    return [tf.identity(tensor, name=name).name for tensor, name in zip(model.outputs, names)]


def _serving(model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    def serve(*tensors: Any) -> Mapping[str, Any]:
        results = model(list(tensors) if len(tensors) > 1 else tensors[0], training=False)
        return dict(zip(outputs, tf.nest.flatten(results)))

    return tf.function(serve, input_signature=_specs(model, inputs), autograph=False)


def _specs(model: Any, names: Sequence[str]) -> list[Any]:
    return [tf.TensorSpec(each.shape, each.dtype, name) for each, name in zip(model.inputs, names)]


def _freeze_session(session: Any, outputs: Sequence[str]) -> Any:
    graph = session.graph.as_graph_def()
    return v1.graph_util.convert_variables_to_constants(session, graph, list(map(node_of, outputs)))


def _freeze_function(function: Any) -> Any:
    """Freeze a function into a graph whose outputs are named by their keys, not Identity_N."""
    from tensorflow.python.framework import convert_to_constants as freezing

    weights = sum(v.shape.num_elements() * v.dtype.size for v in function.graph.variables)
    if weights > graphs.HEAVY and hasattr(freezing, "_FunctionConverterDataInEager"):
        # Do only the first half of the public call. The second half turns the graph back into a
        # function, and needs twenty times the size of the weights in memory.
        data = freezing._FunctionConverterDataInEager(function, True, False)
        frozen, graph = function, freezing._replace_variables_by_constants(data)[0]
    else:
        frozen = freezing.convert_variables_to_constants_v2(function)
        graph = frozen.graph.as_graph_def()
    taken = {node.name for node in graph.node}
    for key, tensor in zip(sorted(function.structured_outputs), frozen.outputs):
        if key not in taken:
            node = graph.node.add(name=key, op="Identity", input=[tensor.name])
            node.attr["T"].type = tensor.dtype.as_datatype_enum
    return graph
