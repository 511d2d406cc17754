"""The graph builder's layers for sequences, in functions that TensorFlow has had since 1.13."""

from __future__ import annotations

import math
from typing import Any, Callable, Mapping

import numpy as np
import tensorflow as tf

_HIDDEN = -10000.0  # Added to a score that a mask hides. It fits in fp16.
Table = Mapping[str, Any]


def function_of(layer: Table, weights: Table) -> Callable[[Any], Any]:
    """Weights that are given only as shapes are zero."""
    w = {r: x if isinstance(x, np.ndarray) else np.zeros(x, np.float32) for r, x in weights.items()}
    function, given = FUNCTIONS[layer["kind"]], layer["settings"]
    return lambda x: function(given, w, *(x if isinstance(x, (list, tuple)) else [x]))


def _sides(x: Any) -> list[int]:
    return [int(side) for side in x.shape]


def _product(x: Any, kernel: Any, bias: Any = None) -> Any:
    y = tf.tensordot(x, np.ascontiguousarray(kernel.T), 1)
    return y if bias is None else tf.nn.bias_add(y, bias)


def _class_token(given: Table, w: Table, x: Any) -> Any:
    return tf.concat([tf.tile(w["table"][None], [_sides(x)[0], 1, 1]), x], 1)


def _conv1d(given: Table, w: Table, x: Any) -> Any:
    x = tf.pad(x, [[0, 0], [given["pad"]] * 2, [0, 0]]) if given["pad"] else x
    y = tf.nn.conv1d(x, w["kernel"].transpose(2, 1, 0), given["stride"], "VALID")
    return tf.nn.bias_add(y, w["bias"])


def _layer_norm(given: Table, w: Table, x: Any) -> Any:
    mean, variance = tf.compat.v1.nn.moments(x, [2], keep_dims=True)
    return tf.nn.batch_normalization(x, mean, variance, w["offset"], w["scale"], given["epsilon"])


def _rms_norm(given: Table, w: Table, x: Any) -> Any:
    square = tf.reduce_mean(tf.square(x), -1, keepdims=True)
    return x * tf.math.rsqrt(square + given["epsilon"]) * w["scale"]


def _gelu(given: Table, w: Table, x: Any) -> Any:
    if hasattr(tf.nn, "gelu"):
        return tf.nn.gelu(x, given["approximate"])
    if given["approximate"]:
        return x * 0.5 * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + tf.math.erf(x / math.sqrt(2)))


def _rotary(given: Table, w: Table, x: Any, positions: Any) -> Any:
    size, (batch, tokens, width) = given["head_size"], _sides(x)
    speeds = np.tile(10000.0 ** (-np.arange(0, size, 2) / size), 2).astype(np.float32)
    angles = tf.cast(tf.reshape(positions, [batch, tokens, 1, 1]), tf.float32) * speeds
    x = tf.reshape(x, [batch, tokens, width // size, size])
    first, second = tf.split(x, 2, 3)
    y = x * tf.cos(angles) + tf.concat([-second, first], 3) * tf.sin(angles)
    return tf.reshape(y, [batch, tokens, width])


def _attention(given: Table, w: Table, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    size, (batch, queries, width), keys = given["head_size"], _sides(q), _sides(k)[1]

    def heads(x: Any) -> Any:
        tokens, own = _sides(x)[1:]
        if own < width:
            x = tf.tile(tf.reshape(x, [batch, tokens, own // size, size]), [1, 1, 1, width // own])
        return tf.transpose(tf.reshape(x, [batch, tokens, width // size, size]), [0, 2, 1, 3])

    scores = tf.matmul(heads(q), heads(k), transpose_b=True) / math.sqrt(size)
    if given["causal"]:
        scores += _HIDDEN * (1 - np.tri(queries, keys, keys - queries, np.float32))
    if mask is not None:
        scores += (1 - tf.cast(tf.reshape(mask, [batch, 1, 1, keys]), tf.float32)) * _HIDDEN
    y = tf.matmul(tf.nn.softmax(scores), heads(v))
    return tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [batch, queries, width])


def _gru(given: Table, w: Table, x: Any, state: Any) -> Any:
    """Unrolled, as it is deployed: few converters take a loop."""
    states, state = [], state[:, 0]
    for row in tf.unstack(_product(x, w["kernel"], w["bias"]), axis=1):
        new = tf.split(row, 3, 1)
        old = tf.split(_product(state, w["state_kernel"], w["state_bias"]), 3, 1)
        reset, kept = (tf.sigmoid(new[gate] + old[gate]) for gate in (0, 1))
        state = (1 - kept) * tf.tanh(new[2] + reset * old[2]) + kept * state
        states.append(state)
    return tf.stack(states, 1)


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "embedding": lambda given, w, ids: tf.gather(w["table"], ids),
    "token_scores": lambda given, w, x: _product(x, w["table"]),
    "learned_positions": lambda given, w, x: x + w["table"][: _sides(x)[1]],
    "linear": lambda given, w, x: _product(x, w["kernel"], w.get("bias")),
    "silu": lambda given, w, x: x * tf.sigmoid(x),
    "class_token": _class_token,
    "conv1d": _conv1d,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "gelu": _gelu,
    "rotary": _rotary,
    "attention": _attention,
    "gru": _gru,
}
