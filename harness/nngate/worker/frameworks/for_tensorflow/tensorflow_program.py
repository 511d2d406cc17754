"""Builds an op case's model, from TensorFlow functions or from Keras layers."""

from __future__ import annotations

import functools
from typing import Any, Callable, Dict

import tensorflow as tf

from nngate.worker.frameworks.for_tensorflow.tensorflow_emit import fresh_keras

Program = Dict[str, Any]


def uses_keras(program: Program) -> bool:
    return any(step["op"].startswith("keras.") for step in program["steps"])


def graph_of(program: Program) -> Any:
    with tf.Graph().as_default() as graph:
        known = {
            each["name"]: tf.compat.v1.placeholder(each["dtype"], each["shape"], each["name"])
            if each["value"] is None
            else tf.constant(each["value"], each["dtype"], name=each["name"])
            for each in program["data"]
        }

        def call(op: str, operands: list[Any], keywords: dict[str, Any]) -> Any:
            return functools.reduce(getattr, op.split(".")[1:], tf)(*operands, **keywords)

        with tf.name_scope("body"):  # Some functions name an internal constant "y".
            _follow(program, known, call)
        for name in program["outputs"]:
            tf.identity(known[name], name=name)
    return graph.as_graph_def()


def keras_model_of(program: Program) -> Any:
    keras = fresh_keras()
    known = {each["name"]: each["value"] for each in program["data"]}
    inputs = [each for each in program["data"] if each["value"] is None]
    for each in inputs:
        batch, *shape = each["shape"]
        known[each["name"]] = keras.layers.Input(
            tuple(shape), batch_size=batch, name=each["name"], dtype=each["dtype"]
        )

    def call(op: str, operands: list[Any], keywords: dict[str, Any]) -> Any:
        weights = keywords.pop("weights", None)
        settings = {name: _tuples(value) for name, value in keywords.items()}
        layer = getattr(keras.layers, op.partition("keras.")[2])(**settings)
        result = layer(*operands)
        if layer.weights:  # They would be random if not set.
            layer.set_weights(weights or [])
        return result

    _follow(program, known, call)
    return keras.Model(
        [known[each["name"]] for each in inputs], [known[name] for name in program["outputs"]]
    )


def _follow(program: Program, known: dict[str, Any], call: Callable[..., Any]) -> None:
    def resolved(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(resolved, argument))
        return known[argument["tensor"]] if isinstance(argument, dict) else argument

    for step in program["steps"]:
        keywords = {name: resolved(value) for name, value in step["keywords"].items()}
        result = call(step["op"], resolved(step["operands"]), keywords)
        known.update(
            zip(step["outputs"], result if isinstance(result, (list, tuple)) else [result])
        )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
