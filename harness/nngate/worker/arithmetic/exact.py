"""Runs a quantised graph exactly, and with each way of rounding that a sound kernel may have.

docs/tolerances.md derives the figures.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nngate.worker.arithmetic import floats
from nngate.worker.arithmetic import graph as roles
from nngate.worker.arithmetic.codes import Unrounded, spread
from nngate.worker.arithmetic.graph import Arithmetic, Graph, Node, is_float
from nngate.worker.values import Array

# In steps: how near a tie a computed value must be for either side to be right.
_NEAR = 1 / 16
_MULTIPLIER = 2.0**-15  # The relative error of a multiplier of 16 bits.
_TWICE_ROUNDED = 1 / 4
_KEEPS_UNIT = (roles.MOVE, roles.CLAMP, roles.MEAN, roles.FOLDED)


class Exact(Arithmetic):
    """Sums in float64, and rounds once. It notes the step of each quantised tensor."""

    def __init__(self, graph: Graph) -> None:
        self._outputs = set(graph.outputs)
        self.steps: dict[str, Any] = {}
        # The unit of a tensor that an integer kernel holds as a whole number.
        self._units: dict[str, float] = {}

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        units, output = [self._units.get(name, 0.0) for name in node.inputs], node.outputs[0]
        if node.role == roles.DEQUANTISE:
            self._units[output] = self.steps[output] = float(np.max(np.abs(values[1])))
            if output in self._outputs and values[1].size > 1:
                self.steps[output] = np.abs(node.compute(np.ones(values[0].shape), values[1])[0])
        elif node.role == roles.QUANTISE:
            self.steps[output] = 1.0
        elif node.role == roles.PRODUCT:
            self._units[output] = units[0] * units[1]
        elif node.role in _KEEPS_UNIT:
            self._units.update(dict.fromkeys(node.outputs, max(units)))
        if node.role in (roles.MOVE, roles.CLAMP):
            step = max(np.max(self.steps.get(name, 0.0)) for name in node.inputs[: node.operands])
            self.steps.update(dict.fromkeys(node.outputs, float(step)))
        return values


class Sound(Exact):
    """One of the sound ways to round. Each number gives another.

    0 rounds every near tie down, 1 up, 2 away from zero, and the rest at random. With a `half`
    type, every float tensor is rounded to it too.
    """

    def __init__(self, graph: Graph, number: int, half: str = "") -> None:
        super().__init__(graph)
        self._graph, self._number, self._half = graph, number, half
        self._random = np.random.RandomState(number)
        self._shift = self._random.uniform(0.5, 1) if number else 1.0
        self._copied = {*graph.inputs, *graph.constants}  # No arithmetic has touched these.

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        values = super().read(node, values)
        if node.role == roles.MOVE and self._copied.issuperset(filter(None, node.inputs)):
            self._copied.update(node.outputs)
        if node.role in (roles.PRODUCT, roles.RECURRENT) and self._only_weights_are_quantised(node):
            values[0] = self._quantised_on_the_fly(node, values[0])
        if self._half and node.inputs and node.inputs[0] in self._graph.inputs:
            values[0] = self._narrowed(node.inputs[0], values[0])
        return values

    def written(self, node: Node, name: str, value: Any) -> Any:
        if isinstance(value, Unrounded):
            return value.codes(self._whole(node, value))
        return self._narrowed(name, value)

    def _narrowed(self, name: str, value: Any) -> Any:
        half = self._graph.halves.get(name) or (name in self._graph.varying and self._half)
        return floats.rounded(value, half, self._shift) if half and is_float(value) else value

    def _whole(self, node: Node, value: Unrounded) -> Array:
        steps, source = value.steps, node.inputs[0]
        inward = outward = np.abs(steps) * _MULTIPLIER
        if source not in self._copied:
            inward = inward + _NEAR + value.slack
            # Rounding twice, as gemmlowp does, carries a value away from zero.
            twice = np.minimum(self._units.get(source, 0.0) / np.abs(value.scale), _TWICE_ROUNDED)
            outward = np.maximum(inward, twice)
        lowest = np.ceil(steps - np.where(steps < 0, outward, inward) - 0.5)
        highest = np.floor(steps + np.where(steps > 0, outward, inward) + 0.5)
        if self._number < 3:
            return (lowest, highest, np.where(steps > 0, highest, lowest))[self._number]
        error = self._random.random_sample(steps.shape) * (inward + outward) - inward
        return np.rint(steps + np.sign(steps) * error)

    def _only_weights_are_quantised(self, node: Node) -> bool:
        data, weights = node.inputs[:2]
        return bool(self.steps.get(weights, 0) and not self.steps.get(data, 0))

    def _quantised_on_the_fly(self, node: Node, x: Array) -> Array:
        """Runtimes may round the other side to int8: a row, a picture or a sequence at a time."""
        first = 0 if node.role == roles.RECURRENT else 1 if x.ndim == 4 else x.ndim - 1
        axes = tuple(range(first, x.ndim))
        peak = np.abs(x).max(axes, keepdims=True, initial=0) * self._random.uniform(1, 1.05)
        scale = spread(np.where(peak > 0, peak / 127, 1), x.shape, -1)
        return np.asarray(np.rint(x / scale) * scale, x.dtype)
