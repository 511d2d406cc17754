"""Unrolls TFLite's recurrent operators into nodes, so that the state is rounded at each step."""

from __future__ import annotations

from typing import Any, Callable, Protocol, Sequence

import numpy as np

from nngate.worker.arithmetic import graph as roles
from nngate.worker.arithmetic.functions import sigmoid
from nngate.worker.arithmetic.graph import Gap
from nngate.worker.frameworks.for_litert.tflite_arithmetic import ACTIVATIONS, Options
from nngate.worker.values import Array


class Nodes(Protocol):
    """Adds nodes for one operator. Its inputs are known by their positions."""

    options: Options
    inputs: Sequence[str]

    def shape(self, position: int) -> tuple[int, ...]: ...

    def add(self, compute: Callable[..., Array], *inputs: str, role: str = "") -> str: ...

    def stored_as(self, position: int, name: str) -> str:
        """The tensor, rounded as the input at `position` is."""


def _product(nodes: Nodes, x: str, position: int) -> str:
    return nodes.add(lambda rows, w: rows @ w.T, x, nodes.inputs[position], role=roles.PRODUCT)


def _over_time(nodes: Nodes, step: Callable[[str], str], backwards: bool = False) -> str:
    """Apply `step` to the first input or, if that is a sequence, to each item."""
    if len(nodes.shape(0)) == 2:
        return step(nodes.inputs[0])
    axis = 0 if nodes.options["time_major"] else 1

    def item(time: int) -> str:
        return nodes.add(lambda x: np.take(x, time, axis), nodes.inputs[0], role=roles.MOVE)

    order = -1 if backwards else 1
    outputs = [step(item(time)) for time in range(nodes.shape(0)[axis])[::order]]
    return nodes.add(lambda *ys: np.stack(ys, axis), *outputs[::order], role=roles.MOVE)


def _lstm(nodes: Nodes, weights: int = 1, state: int = 18, backwards: bool = False) -> str:
    """`weights` and `state` are the positions of the first weights, and of the output's state."""
    given, inputs = nodes.options, nodes.inputs
    extras = [*inputs[weights + 8 : weights + 11], *inputs[weights + 15 : weights + 17]]
    if any(extras) or not inputs[weights] or (len(inputs) == 24 and any(inputs[20:])):
        raise Gap("it has an LSTM with peepholes, a projection, a norm or a coupled gate")
    activation, limit = (
        ACTIVATIONS[given["fused_activation_function"]],
        given["cell_clip"] or np.inf,
    )
    held = list(inputs[state : state + 2])

    def gate(x: str, number: int) -> str:
        parts = _product(nodes, x, weights + number), _product(nodes, held[0], weights + 4 + number)
        return nodes.add(lambda a, b, bias: a + b + bias, *parts, inputs[weights + 11 + number])

    def next_cell(enter: Array, forget: Array, new: Array, cell: Array) -> Array:
        return np.clip(sigmoid(forget) * cell + sigmoid(enter) * activation(new), -limit, limit)

    def step(x: str) -> str:
        *gates, out = (gate(x, number) for number in range(4))
        held[1] = nodes.stored_as(state + 1, nodes.add(next_cell, *gates, held[1]))
        hidden = nodes.add(lambda shown, cell: sigmoid(shown) * activation(cell), out, held[1])
        held[0] = nodes.stored_as(state, hidden)
        return held[0]

    return _over_time(nodes, step, backwards)


def _rnn(nodes: Nodes, weights: int = 1, backwards: bool = False) -> str:
    activation = ACTIVATIONS[nodes.options["fused_activation_function"]]
    held = [nodes.inputs[weights + 3]]

    def step(x: str) -> str:
        parts = _product(nodes, x, weights), _product(nodes, held[0], weights + 1)
        held[0] = nodes.add(
            lambda a, b, c: activation(a + b + c), *parts, nodes.inputs[weights + 2]
        )
        return held[0]

    return _over_time(nodes, step, backwards)


def _both_ways(nodes: Nodes, forwards: str, backwards: str, auxiliary: int) -> list[str]:
    if any(nodes.inputs[auxiliary:]):
        raise Gap("it has a recurrent operator with an auxiliary input")
    if not nodes.options["merge_outputs"]:
        return [forwards, backwards]
    return [nodes.add(lambda *ys: np.concatenate(ys, -1), forwards, backwards, role=roles.MOVE)]


def _svdf(nodes: Nodes) -> str:
    """Its first step: the state is empty, so only the newest weights in time count."""
    given, (_, _, in_time, bias, _) = nodes.options, nodes.inputs
    activation = ACTIVATIONS[given["fused_activation_function"]]

    def output(features: Array, w: Array, bias: Any) -> Array:
        sums = (features * w[:, -1]).reshape(len(features), -1, given["rank"]).sum(-1)
        return activation(sums + (0 if bias is None else bias))

    return nodes.add(output, nodes.stored_as(4, _product(nodes, nodes.inputs[0], 1)), in_time, bias)


# Each gives the names of the operator's outputs.
UNROLLED: dict[str, Callable[[Nodes], list[str]]] = {
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), lambda nodes: [_lstm(nodes)]),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), lambda nodes: [_rnn(nodes)]),
    "BIDIRECTIONAL_SEQUENCE_LSTM": lambda n: _both_ways(
        n, _lstm(n, 1, 35), _lstm(n, 18, 37, True), 39
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda n: _both_ways(n, _rnn(n), _rnn(n, 5, True), 9),
    "SVDF": lambda nodes: [_svdf(nodes)],
}
