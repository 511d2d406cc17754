"""Writes the graph builder's layers with Keras, so the graph is what this release really emits."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from nngate.worker.frameworks.for_tensorflow import tensorflow_sequences
from nngate.worker.frameworks.for_tensorflow.tensorflow_functions import function_of, stored_axis
from nngate.worker.frameworks.for_tensorflow.tensorflow_lite import RELEASE

_PLAIN = {
    "add": "Add",
    "subtract": "Subtract",
    "multiply": "Multiply",
    "global_average_pool": "GlobalAveragePooling2D",
}


def fresh_keras() -> Any:
    tf.keras.backend.clear_session()
    if RELEASE < (2, 0):  # Otherwise the graph keeps its training branches: Switch and Merge.
        tf.keras.backend.set_learning_phase(0)
    return tf.keras


def keras_model(layers: list[dict[str, Any]], batch: int) -> Any:
    """Build a channels-last Keras model. Weights that are given only as shapes keep defaults."""
    keras = fresh_keras()
    tensors: dict[str, Any] = {}
    by_name = {layer["name"]: layer for layer in layers}
    values = {}
    for number, layer in enumerate(layers):
        if layer["kind"] == "input":
            first, *others = layer["shape"]
            tensors[layer["name"]] = keras.layers.Input(
                (*others, first) if len(others) == 2 else (first, *others),
                batch_size=batch,
                name=layer["name"],
                dtype="int32" if layer["settings"].get("integers") else "float32",
            )
            continue
        name = f"{layer['kind']}_{number}"
        operands = [tensors[each] for each in layer["inputs"]]
        x = operands if len(operands) > 1 else operands[0]
        if layer["kind"] in tensorflow_sequences.FUNCTIONS:
            owner = by_name[layer["settings"].get("shares", layer["name"])]
            function = tensorflow_sequences.function_of(layer, owner["weights"])
            tensors[layer["name"]] = _Function(function, name=name)(x)
            continue
        for step in _steps(keras.layers, layer, name, by_name[layer["inputs"][0]]):
            x = step(x)
        tensors[layer["name"]] = x
        values[name] = [
            _arranged(w, layer["kind"])
            for w in layer["weights"].values()
            if isinstance(w, np.ndarray)
        ]
    ends = (
        [tensors[each["name"]] for each in layers if each["port"] == port]
        for port in ("input", "output")
    )
    model = keras.Model(*ends)
    # Set all weights at once: in TensorFlow 1 each call extends the graph and runs the session.
    by_variable = {
        id(variable): array
        for name, arrays in values.items()
        if arrays
        for variable, array in zip(model.get_layer(name).weights, arrays)
    }
    if by_variable:
        model.set_weights([by_variable[id(v)] for each in model.layers for v in each.weights])
    return model


def _arranged(weight: Any, kind: str) -> Any:
    filters = (2, 3, 0, 1) if kind == "depthwise" else (2, 3, 1, 0)
    return weight.transpose({4: filters, 2: (1, 0)}.get(weight.ndim))


def _steps(k: Any, layer: dict[str, Any], name: str, source: dict[str, Any]) -> list[Any]:
    kind, given, shape = layer["kind"], layer["settings"], layer["shape"]
    if "shares" in given:
        raise ValueError("shared weights are not written for TensorFlow")
    if kind in ("conv", "depthwise"):
        return _convolution(k, layer, name)
    if kind == "max_pool":
        return _max_pool(k, given, name, source["kind"])
    if kind == "average_pool":
        padding = "same" if given["pad"] else "valid"
        return [k.AveragePooling2D(given["kernel"], given["stride"], padding, name=name)]
    if kind == "batch_norm":
        return [k.BatchNormalization(epsilon=given["epsilon"], name=name)]
    if kind == "dense":
        return [k.Dense(shape[0], kernel_initializer="zeros", name=name)]
    if kind in ("relu", "sigmoid", "tanh"):
        return [k.Activation(kind, name=name)]
    if kind == "clip" and given["low"] == 0:
        return [k.ReLU(given["high"], name=name)]
    if kind == "concat":
        return [k.Concatenate(stored_axis(given["axis"], shape), name=name)]
    if kind == "resize" and not given["linear"]:
        factors = tuple(new // old for new, old in zip(shape[1:], source["shape"][1:]))
        return [k.UpSampling2D(factors, name=name)]
    if kind in _PLAIN:
        return [getattr(k, _PLAIN[kind])(name=name)]
    return [_Function(function_of(layer, source["shape"]), name=name)]


class _Function(tf.keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, function: Any, **settings: Any) -> None:
        super().__init__(**settings)
        self._function = function

    def call(self, inputs: Any) -> Any:
        return self._function(inputs)


def _convolution(k: Any, layer: dict[str, Any], name: str) -> list[Any]:
    given, gap = layer["settings"], layer["settings"].get("dilation", 1)
    kernel, pad = (tuple(np.broadcast_to(given[key], 2).tolist()) for key in ("kernel", "pad"))
    # With a stride, Keras's "same" pads one side more than the other.
    same = given["stride"] == 1 and all(2 * p == gap * (side - 1) for p, side in zip(pad, kernel))
    how = {
        "strides": given["stride"],
        "padding": "same" if same else "valid",
        "dilation_rate": (gap, gap),
        "use_bias": "bias" in layer["weights"],
        "name": name,
    }
    if layer["kind"] == "conv":
        conv = k.Conv2D(layer["shape"][0], kernel, kernel_initializer="zeros", **how)
    else:
        conv = k.DepthwiseConv2D(kernel, depthwise_initializer="zeros", **how)
    return [conv] if same or not any(pad) else [k.ZeroPadding2D(pad), conv]


def _max_pool(k: Any, given: dict[str, Any], name: str, after: str) -> list[Any]:
    kernel, stride, pad = given["kernel"], given["stride"], given["pad"]
    if not pad or (stride, 2 * pad + 1) == (1, kernel):
        return [k.MaxPooling2D(kernel, stride, "same" if pad else "valid", name=name)]
    if after == "relu":
        return [k.ZeroPadding2D(pad), k.MaxPooling2D(kernel, stride, name=name)]
    if pad != (kernel - 1) // 2:
        raise ValueError(f"{name} can be padded only by half its kernel, or after a ReLU")
    # Zero padding could change a window's maximum here. At stride 1, "same" pads correctly.
    crop = [k.Cropping2D(((0, 1), (0, 1)))] if kernel % 2 == 0 else []
    return [k.MaxPooling2D(kernel, 1, "same"), *crop, k.MaxPooling2D(1, stride, name=name)]
