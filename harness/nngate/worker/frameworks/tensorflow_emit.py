"""Writes the graph builder's layers with Keras, so the graph is what this release really emits."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from nngate.worker.frameworks.tensorflow_lite import RELEASE


def fresh_keras() -> Any:
    tf.keras.backend.clear_session()
    if RELEASE < (2, 0):  # Otherwise the graph keeps its training branches: Switch and Merge.
        tf.keras.backend.set_learning_phase(0)
    return tf.keras


def keras_model(layers: list[dict[str, Any]], batch: int) -> Any:
    """The model, channels last. Layers whose weights are only shapes keep their zeros."""
    keras = fresh_keras()
    tensors: dict[str, Any] = {}
    kinds = {layer["name"]: layer["kind"] for layer in layers}
    values = {}
    for number, layer in enumerate(layers):
        if layer["kind"] == "input":
            shape = (*layer["shape"][1:], layer["shape"][0])
            tensors[layer["name"]] = keras.layers.Input(shape, batch_size=batch, name=layer["name"])
            continue
        name = f"{layer['kind']}_{number}"
        operands = [tensors[each] for each in layer["inputs"]]
        x = operands if len(operands) > 1 else operands[0]
        for step in _steps(keras.layers, layer, name, kinds[layer["inputs"][0]]):
            x = step(x)
        tensors[layer["name"]] = x
        values[name] = [
            _arranged(w) for w in layer["weights"].values() if isinstance(w, np.ndarray)
        ]
    ends = (
        [tensors[each["name"]] for each in layers if each["port"] == port]
        for port in ("input", "output")
    )
    model = keras.Model(*ends)
    # All at once: in TensorFlow 1 each call extends the graph and runs the session.
    by_variable = {
        id(variable): array
        for name, arrays in values.items()
        if arrays
        for variable, array in zip(model.get_layer(name).weights, arrays)
    }
    if by_variable:
        model.set_weights([by_variable[id(v)] for each in model.layers for v in each.weights])
    return model


def _arranged(weight: Any) -> Any:
    return weight.transpose({4: (2, 3, 1, 0), 2: (1, 0)}.get(weight.ndim))


def _steps(k: Any, layer: dict[str, Any], name: str, after: str) -> list[Any]:
    kind, given = layer["kind"], layer["settings"]
    if kind == "conv":
        # With a stride, Keras's "same" pads one side more than the other.
        same = given["stride"] == 1 and given["kernel"] % 2 == 1
        conv = k.Conv2D(
            layer["shape"][0],
            given["kernel"],
            strides=given["stride"],
            padding="same" if same else "valid",
            use_bias="bias" in layer["weights"],
            kernel_initializer="zeros",
            name=name,
        )
        return [conv] if same or not given["pad"] else [k.ZeroPadding2D(given["pad"]), conv]
    if kind == "max_pool":
        pool, pad = k.MaxPooling2D(given["kernel"], given["stride"], name=name), given["pad"]
        if not pad:
            return [pool]
        if after == "relu":
            return [k.ZeroPadding2D(pad), pool]
        # Here a zero could be the largest in its window. At stride 1, "same" pads as asked.
        everywhere = k.MaxPooling2D(given["kernel"], 1, "same")
        crop = [k.Cropping2D(((0, 1), (0, 1)))] if given["kernel"] % 2 == 0 else []
        return [everywhere, *crop, k.MaxPooling2D(1, given["stride"], name=name)]
    if kind == "batch_norm":
        return [k.BatchNormalization(epsilon=given["epsilon"], name=name)]
    if kind == "dense":
        return [k.Dense(layer["shape"][0], kernel_initializer="zeros", name=name)]
    if kind == "relu":
        return [k.Activation("relu", name=name)]
    return [{"add": k.Add, "global_average_pool": k.GlobalAveragePooling2D}[kind](name=name)]
