"""Loads a .tflite as a graph of NumPy functions, for exact runs and controls.

An integer operator becomes three steps: dequantise, compute on real numbers, quantise.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Callable, Sequence

import numpy as np

from nngate.worker.arithmetic import codes
from nngate.worker.arithmetic import graph as roles
from nngate.worker.arithmetic.graph import Gap, Graph, Node
from nngate.worker.frameworks.for_litert import tflite_arithmetic as arithmetic
from nngate.worker.frameworks.for_litert import tflite_file as file
from nngate.worker.frameworks.for_litert import tflite_movement as movement
from nngate.worker.frameworks.for_litert.tflite_recurrent import UNROLLED
from nngate.worker.frameworks.for_litert.tflite_slack import Kernel, slack_of
from nngate.worker.values import Array

_KERNELS = {**arithmetic.KERNELS, **movement.KERNELS}
_ROLES = {
    **dict.fromkeys(arithmetic.PRODUCTS, roles.PRODUCT),
    **dict.fromkeys(arithmetic.MEANS, roles.MEAN),
    **dict.fromkeys((*arithmetic.PICKS, *movement.MOVES, "MAXIMUM", "MINIMUM"), roles.MOVE),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), roles.CLAMP),
    **dict.fromkeys(movement.SHAPES, roles.SHAPE),
}
_CHANNELS_LAST = ("DEPTHWISE_CONV_2D", "CONV_3D", "BATCH_MATMUL")  # Of their weights.


def load(model: Any) -> Graph:
    loader, graph = _Loader(model), model.subgraphs[0]
    for operator in graph.operators or ():
        loader.take(operator)
    inputs, outputs = (list(map(str, ends)) for ends in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, loader.nodes, loader.constants)


class _Loader:
    """A tensor's name is its number in the file."""

    def __init__(self, model: Any) -> None:
        self.nodes: list[Node] = []
        self.inputs: Sequence[str] = ()
        self.options: arithmetic.Options = {}
        self.constants: dict[str, Any] = {}
        self._model, self._tensors = model, model.subgraphs[0].tensors
        for number, tensor in enumerate(self._tensors):
            how = file.parameters(tensor)
            if how:
                self.constants[f"{number}/scale"], self.constants[f"{number}/zero"] = how[:2]
            if tensor.isVariable:  # A state starts at zero.
                zero, dtype = how[1][0] if how else 0, file.TYPES[tensor.type]
                self.constants[str(number)] = np.full(file.shape_of(tensor), zero, dtype)
            elif file.constant(model, tensor) is not None:
                self.constants[str(number)] = file.constant(model, tensor)

    def take(self, operator: Any) -> None:
        op = self._op = file.name_of(self._model, operator)
        first = self._tensors[operator.outputs[0]] if len(operator.outputs) else None
        if first is None or op not in {*_KERNELS, *UNROLLED}:
            raise Gap(f"it has the operator {op}")
        self._name = (first.name or b"").decode(errors="replace")
        self.options = {**file.options_of(operator), "to": file.TYPES[first.type]}
        self._numbers = list(operator.inputs)
        if op == "TRANSPOSE_CONV":  # Into the order of other products.
            shape, weights, x, bias = [*self._numbers, -1][:4]
            self._numbers = [x, weights, bias, shape]
        self.inputs = [self._real(n, str(n)) if n >= 0 else "" for n in self._numbers]
        results = UNROLLED[op](self) if op in UNROLLED else self._computed(len(operator.outputs))
        for number, result in zip(operator.outputs, results):
            self._store(number, result, str(number), self._slack(number))

    def shape(self, position: int) -> tuple[int, ...]:
        return file.shape_of(self._tensors[self._numbers[position]])

    def add(self, compute: Callable[..., Any], *inputs: str, role: str = "") -> str:
        return self._node(compute, inputs, [f"t{len(self.nodes)}"], role).outputs[0]

    def stored_as(self, position: int, name: str) -> str:
        number, whole = self._numbers[position], f"t{len(self.nodes)}"
        self._store(number, name, whole)
        return self._real(number, whole)

    def _computed(self, count: int) -> Sequence[str]:
        op, options = self._op, self.options
        activation = arithmetic.ACTIVATIONS[options.get("fused_activation_function", "NONE")]

        def compute(*inputs: Array) -> Any:
            return activation(_KERNELS[op](options, *inputs))

        outputs = [f"t{len(self.nodes)}/{n}" for n in range(count)]
        node = self._node(compute, self.inputs, outputs, _ROLES.get(op, ""))
        node.channel_axis = -1 if op in _CHANNELS_LAST else 0
        return outputs

    def _real(self, number: int, name: str) -> str:
        how = file.parameters(self._tensors[number])
        if not how:
            return name
        inputs = (name, f"{number}/scale", f"{number}/zero")
        return self.add(partial(codes.dequantise, axis=how[2]), *inputs, role=roles.DEQUANTISE)

    def _store(self, number: int, real: str, name: str, slack: str = "") -> None:
        tensor = self._tensors[number]
        how, dtype = file.parameters(tensor), file.TYPES[tensor.type]
        if not how:
            self._node(lambda x: x, [real], [name], roles.MOVE)
            return

        def quantise(x: Array, scale: Array, zero: Array, slack: Any = 0.0) -> codes.Unrounded:
            return replace(codes.quantise(x, scale, zero, dtype, how[2]), slack=slack)

        inputs = [real, f"{number}/scale", f"{number}/zero", *filter(None, [slack])]
        self._node(quantise, inputs, [name], roles.QUANTISE)

    def _slack(self, output: int) -> str:
        """The name of a tensor with the error of the operator's fixed-point code, if it has any."""
        first, last = (self._tensors[number] for number in (self._numbers[0], output))
        before, after = file.parameters(first), file.parameters(last)
        slack = slack_of(self._op, file.TYPES[last.type])
        if not (slack and before and after):
            return ""
        compute = partial(_KERNELS[self._op], self.options)
        steps = float(before[0].min()), float(after[0].min())
        kernel = Kernel(compute, *steps, int(after[1][0]), file.TYPES[last.type])
        return self.add(partial(slack, kernel), self.inputs[0])

    def _node(
        self, compute: Callable[..., Any], inputs: Sequence[str], outputs: Sequence[str], role: str
    ) -> Node:
        def listed(*values: Any) -> Sequence[Any]:
            found = compute(*values)
            return found if isinstance(found, list) else [found]

        operands = 1 if role in (roles.QUANTISE, roles.DEQUANTISE) else None
        self.nodes.append(Node(self._name, self._op, inputs, outputs, listed, role, operands))
        return self.nodes[-1]
