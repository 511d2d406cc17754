"""A graph whose nodes are NumPy functions, and the loop that runs it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from nngate.worker.arithmetic.codes import Unrounded
from nngate.worker.arithmetic.floats import widened
from nngate.worker.values import Array

# The roles of nodes. Rounding treats each in its own way. Most nodes have none.
PRODUCT = "product"  # Sums the products of its first two inputs, and may add a bias.
RECURRENT = "recurrent"  # A layer such as an LSTM. Its second input is its weights.
MOVE = "move"  # Copies or picks values.
CLAMP = "clamp"
MEAN = "mean"  # Sums its first input, and may divide the sum.
FOLDED = "folded"  # A converter folds it into the product before it.
SHAPE = "shape"  # Reads no value of its input.
QUANTISE = "quantise"  # Its inputs are a tensor, a scale and a zero point. So for the next.
DEQUANTISE = "dequantise"


class Gap(Exception):
    """The model holds something that is not implemented here."""


@dataclass
class Node:
    name: str
    op: str
    inputs: Sequence[str]  # An empty name is an absent input.
    outputs: Sequence[str]
    compute: Callable[..., Sequence[Any]]
    role: str = ""
    operands: int | None = None  # How many leading inputs are data, and not settings. None: all.
    channel_axis: int = 0  # Of a product's weights: the axis of the output's channels.
    gain: Array | None = None  # Of a product: what the next node multiplies each channel by.


@dataclass
class Graph:
    inputs: Sequence[str]
    outputs: Sequence[str]
    nodes: Sequence[Node]
    constants: Mapping[str, Any]
    halves: Mapping[str, str] = field(default_factory=dict)  # Its float16 and bfloat16 tensors.

    def __post_init__(self) -> None:
        self.writers = {name: node for node in self.nodes for name in node.outputs}
        self.readers: dict[str, list[Node]] = {}
        self.varying = set(self.inputs)  # The tensors that depend on the inputs' values.
        for node in self.nodes:
            for name in set(node.inputs):
                self.readers.setdefault(name, []).append(node)
            if node.role != SHAPE and not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)


class Arithmetic:
    """Decides how a run rounds. This one rounds only where the graph says so, and to nearest."""

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        return values

    def written(self, node: Node, name: str, value: Any) -> Any:
        return value.codes(np.rint(value.steps)) if isinstance(value, Unrounded) else value

    def result(self, name: str, value: Any) -> Any:
        return value


def run(graph: Graph, inputs: Sequence[Any], arithmetic: Arithmetic) -> list[Any]:
    known = {"": None, **graph.constants, **dict(zip(graph.inputs, inputs))}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            values = arithmetic.read(node, [widened(known[name]) for name in node.inputs])
            for name, value in zip(node.outputs, computed(node, values)):
                if name:
                    known[name] = arithmetic.written(node, name, widened(value))
            for name in set(node.inputs) - {"", *graph.outputs}:
                if graph.readers[name][-1] is node:
                    del known[name]
        return [arithmetic.result(name, widened(known[name])) for name in graph.outputs]


def computed(node: Node, values: Sequence[Any]) -> Sequence[Any]:
    """A node's outputs. It computes in float64 if any of its data is in float64."""
    data, settings = values[: node.operands], values[len(values[: node.operands]) :]
    if any(getattr(x, "dtype", None) == np.float64 for x in data):
        data = [x.astype(np.float64, copy=False) if is_float(x) else x for x in data]
    outputs = node.compute(*data, *settings)
    return [np.asarray(y) if isinstance(y, np.generic) else y for y in outputs]


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64)
