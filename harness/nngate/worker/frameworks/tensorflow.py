"""TensorFlow, from 1.13 on: builds models, opens users' files, exports them and runs them."""

from __future__ import annotations

import inspect
import os
from typing import Any, Sequence

import tensorflow as tf
from google.protobuf.message import DecodeError

from nngate.worker import wire
from nngate.worker.adapter import Job, Port
from nngate.worker.frameworks.for_tensorflow import (
    cuts_tensorflow,
    keras_trust,
    outline_tensorflow,
    tensorflow_program,
)
from nngate.worker.frameworks.for_tensorflow import tensorflow_export as export
from nngate.worker.frameworks.for_tensorflow import tensorflow_graph as graphs
from nngate.worker.frameworks.for_tensorflow.tensorflow_emit import fresh_keras, keras_model
from nngate.worker.frameworks.for_tensorflow.tensorflow_graph import Unreadable, node_of
from nngate.worker.frameworks.for_tensorflow.tensorflow_lite import RELEASE, write_tflite
from nngate.worker.names import without_zero
from nngate.worker.values import Value, as_value

FACTS = {
    "package": "tensorflow-cpu",
    "default_version": "2.22.0",
    "formats": ["pb", "saved_model", "tflite"],
    "channels_last": True,
    "preload": True,
    "pins": [
        {"versions": "<2.1", "package": "tensorflow", "python": "<3.8"},
        {"marker": "platform_machine != 'x86_64'", "package": "tensorflow"},
        {"versions": "<2.4", "install": ["numpy==1.18.5", "h5py==2.10.0"], "python": "<3.9"},
        {"versions": "<2.12", "install": ["protobuf<=3.20.3", "numpy<1.24"], "python": "<3.11"},
        {"versions": "<2.16", "python": "<3.12"},
        {"versions": "<2.20", "python": "<3.13"},
    ],
}


class Adapter:
    nodes = staticmethod(cuts_tensorflow.nodes)
    values = staticmethod(cuts_tensorflow.values)
    cut = staticmethod(cuts_tensorflow.cut)

    def describe(self) -> dict[str, str]:
        return {"version": tf.__version__}

    def operators(self, layers: list[dict[str, Any]], opset: int) -> list[str]:
        graph = export.freeze_keras(keras_model(layers, 1), *_ends(layers))
        return sorted({node.op for node in graph.node})

    def build(
        self, network: str, folder: str, format: str, batch: int, opset: None
    ) -> dict[str, Any]:
        with open(network, "rb") as file:
            layers = wire.decode(file.read())
        return _from_keras(keras_model(layers, batch), *_ends(layers), folder, format)

    def program_operators(self, program: dict[str, Any]) -> list[str]:
        if tensorflow_program.uses_keras(program):
            model = tensorflow_program.keras_model_of(program)
            graph = export.freeze_keras(model, _inputs(program), program["outputs"])
        else:
            graph = tensorflow_program.graph_of(program)
        return sorted({node.op for node in graphs.needed(graph, program["outputs"])})

    def write_program(self, program: dict[str, Any], folder: str, format: str) -> dict[str, Any]:
        outputs = program["outputs"]
        if tensorflow_program.uses_keras(program):
            model = tensorflow_program.keras_model_of(program)
            return _from_keras(model, _inputs(program), outputs, folder, format)
        facts = _write_graph(tensorflow_program.graph_of(program), outputs, folder)
        return facts if format == "pb" else self.export(facts, folder, format)

    def open(
        self,
        path: str,
        kind: str,
        folder: str,
        inputs: list[str],
        outputs: list[str],
        trusted: bool,
    ) -> dict[str, Any]:
        """Return the facts of a user's model, after freezing it into `folder` if needed."""
        try:
            return _open(path, kind, folder, inputs, outputs, trusted)
        except Unreadable as error:
            return {"unreadable": str(error)}

    def outline(self, path: str, kind: str) -> dict[str, Any]:
        try:
            return outline_tensorflow.outline(path, kind)
        except Unreadable as error:
            return {"unreadable": str(error)}

    def export(self, facts: dict[str, Any], folder: str, format: str) -> dict[str, Any]:
        """Export the model to another format, and return its facts: for .tflite, only `path`."""
        path, outputs = facts["path"], [port["name"] for port in facts["outputs"]]
        if format == "pb":
            return _write_graph(*export.freeze_saved_model(path), folder)
        if format == "saved_model":
            with graphs.opened(path, outputs) as model:
                export.save_graph(model, os.path.join(folder, "model"))
            return _facts(os.path.join(folder, "model"))
        ends = (
            [Port(p["name"], p["dtype"], p["shape"], p["tensor"]) for p in facts[side]]
            for side in ("inputs", "outputs")
        )
        job = Job(path, facts["format"], next(ends), next(ends), False, False, (), {}, folder)
        write_tflite(job, "fp32", os.path.join(folder, "model.tflite"))
        return {"path": os.path.join(folder, "model.tflite")}

    def evaluate(self, model: str, inputs: dict[str, Value], outputs: list[str]) -> list[Value]:
        # A session cannot restore Keras 3's variables.
        if os.path.isdir(model) and RELEASE >= (2, 0):
            loaded = tf.saved_model.load(model, tags=["serve"])
            function = loaded.signatures[graphs.signature_key(loaded.signatures)]
            results = function(**{name: tf.constant(value) for name, value in inputs.items()})
            return [as_value(results[name].numpy()) for name in outputs]
        with graphs.opened(model, outputs) as opened:
            return graphs.run(opened, [inputs[name] for name in opened.inputs])


def _ends(layers: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    inputs, outputs = (
        [each["name"] for each in layers if each["port"] == p] for p in ("input", "output")
    )
    return inputs, outputs


def _inputs(program: dict[str, Any]) -> list[str]:
    return [each["name"] for each in program["data"] if each["value"] is None]


def _facts(path: str, outputs: Sequence[str] = ()) -> dict[str, Any]:
    with graphs.opened(path, outputs) as model:
        format = "saved_model" if os.path.isdir(path) else "pb"
        return {**graphs.describe(model), "path": path, "format": format}


def _write_graph(
    graph: Any, outputs: Sequence[str], folder: str, inputs: Sequence[str] = ()
) -> dict[str, Any]:
    outputs = list(map(without_zero, outputs))
    part = graphs.cut(graph, inputs, outputs or graphs.leaves(graph))
    graphs.tap_outputs(part, outputs)
    path = os.path.join(folder, "model.pb")
    with open(path, "wb") as file:
        file.write(part.SerializeToString())
    return _facts(path, outputs)


def _from_keras(
    model: Any, inputs: list[str], outputs: list[str], folder: str, format: str
) -> dict[str, Any]:
    if format == "pb":
        return _write_graph(export.freeze_keras(model, inputs, outputs), outputs, folder)
    export.save_keras(model, inputs, outputs, os.path.join(folder, "model"))
    return _facts(os.path.join(folder, "model"))


def _open(
    path: str, kind: str, folder: str, inputs: list[str], outputs: list[str], trusted: bool
) -> dict[str, Any]:
    if kind == "keras":
        model = _load_keras(path, trusted)
        names = [node_of(tensor.name) for tensor in model.inputs]
        results = getattr(model, "output_names", None) or [
            f"output_{n}" for n in range(len(model.outputs))
        ]
        # In TensorFlow 1, a layer's own name is taken by its scope.
        results = [f"{name}_output" for name in results] if RELEASE < (2, 0) else list(results)
        graph = export.freeze_keras(model, names, results)
        return _write_graph(graph, outputs or results, folder, inputs)
    if kind == "checkpoint":
        return _write_graph(export.freeze_checkpoint(path, outputs), outputs, folder, inputs)
    if kind == "saved_model":
        try:
            facts = _facts(path)
        except (OSError, tf.errors.DataLossError, DecodeError) as error:
            raise Unreadable(f"the SavedModel is damaged: {error}") from error
        if not (inputs or outputs):
            return facts
        graph, results = export.freeze_saved_model(path)
        return _write_graph(graph, outputs or results, folder, inputs)
    graph = graphs.read_graph(path)
    whole = len(graphs.needed(graph, graphs.leaves(graph))) == len(graph.node)
    if whole and path.endswith(".pb") and not (inputs or outputs):
        return _facts(path)
    return _write_graph(graph, outputs, folder, inputs)


def _load_keras(path: str, trusted: bool) -> Any:
    try:
        code = keras_trust.code_in(path)
    except (OSError, KeyError, ValueError) as error:
        raise Unreadable(f"it is not a whole Keras model: {error}") from error
    if code and not trusted:
        raise Unreadable(
            f"it carries code ({code}), which would run: if you trust it, give --trust"
        )
    load = fresh_keras().models.load_model
    unsafe = (
        {"safe_mode": False}
        if trusted and "safe_mode" in inspect.signature(load).parameters
        else {}
    )
    return load(path, compile=False, **unsafe)
