"""The graph builder's layers that Keras lacks, as functions on channels-last tensors."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf


def _stored_order(shape: Sequence[int]) -> list[int]:
    return [1, 2, 0] if len(shape) == 3 else list(range(len(shape)))


def stored_axis(axis: int, shape: Sequence[int]) -> int:
    return 1 + _stored_order(shape).index(axis)


def _permuted(x: Any, order: Sequence[int]) -> Any:
    return x if list(order) == sorted(order) else tf.transpose(x, [0, *(n + 1 for n in order)])


def function_of(layer: dict[str, Any], before: Sequence[int]) -> Callable[[Any], Any]:
    """Return the function for a layer. `before` is the shape of its first input."""
    given, shape = layer["settings"], layer["shape"]
    axis, order = stored_axis(given.get("axis", 0), before), _stored_order(shape)
    to_builders = np.argsort(_stored_order(before)).tolist()

    def affine(x: Any) -> Any:
        for role, values in layer["constants"].items():
            x = (tf.multiply if role == "times" else tf.add)(x, values.transpose(order))
        return x

    def cut(x: Any) -> Any:
        span = slice(given["start"], given["start"] + shape[given["axis"]])
        return x[(slice(None),) * axis + (span,)]

    def reshape(x: Any) -> Any:
        return _permuted(tf.reshape(_permuted(x, to_builders), [int(x.shape[0]), *shape]), order)

    functions: dict[str, Callable[[Any], Any]] = {
        "clip": lambda x: tf.clip_by_value(x, given["low"], given["high"]),
        "exp": tf.exp,
        "softmax": lambda x: tf.nn.softmax(x, axis=axis),
        "l2_normalise": lambda x: tf.nn.l2_normalize(x, axis),
        "affine": affine,
        "matmul": lambda pair: tf.matmul(*pair),
        "reduce_max": lambda x: tf.reduce_max(x, -1),
        "reduce_sum": lambda x: tf.reduce_sum(x, -1),
        "top_k": lambda x: tf.math.top_k(x, shape[-1])[1],
        "argmax": lambda x: tf.argmax(x, axis),
        "resize": lambda x: tf.compat.v1.image.resize_bilinear(x, shape[1:], align_corners=True),
        "pixel_shuffle": lambda x: tf.nn.depth_to_space(x, given["factor"]),
        "slice": cut,
        "reshape": reshape,
        "transpose": lambda x: _permuted(x, [to_builders[given["order"][n]] for n in order]),
    }
    if layer["kind"] not in functions:
        raise ValueError(f"a {layer['kind']} layer is written for ONNX only")
    return functions[layer["kind"]]
