"""Writes the layers for sequences as ONNX nodes, in the forms that exporters give them."""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np
from onnx import TensorProto

_HIDDEN = -10000.0  # Added to a score that a mask hides. It fits in fp16.


def arranged_weights(layer: Mapping[str, Any]) -> Mapping[str, Any]:
    """A layer's weights, as its nodes take them."""
    w: Mapping[str, Any] = layer["weights"]
    if not all(isinstance(each, np.ndarray) for each in w.values()):
        return {**w, "biases": ()} if layer["kind"] == "gru" else w
    if layer["kind"] == "linear":
        return {**w, "kernel": w["kernel"].T}
    if layer["kind"] == "learned_positions":
        return {"table": w["table"][: layer["shape"][0]]}
    if layer["kind"] != "gru":
        return w
    # ONNX has the update gate first.
    gates = {r: np.concatenate([np.split(x, 3)[n] for n in (1, 0, 2)])[None] for r, x in w.items()}
    biases = np.concatenate([gates.pop("bias"), gates.pop("state_bias")], 1)
    return {**gates, "biases": biases}


class SequenceWriter:
    def __init__(self, writer: Any, layer: Mapping[str, Any], weights: Mapping[str, str]) -> None:
        """`weights` has the name of each of the layer's constants, by its role."""
        self._writer, self._node, self._w = writer, writer.node, weights
        self._layer, self._given = layer, layer["settings"]
        self._batch, self._shapes = writer.batch, writer.shapes

    def write(self) -> None:
        getattr(self, f"_{self._layer['kind']}")(*self._layer["inputs"])

    def _embedding(self, ids: str) -> None:
        self._node("Gather", self._w["table"], ids)

    def _token_scores(self, x: str) -> None:
        self._node("MatMul", x, self._node("Transpose", self._w["table"], perm=[1, 0]))

    def _learned_positions(self, x: str) -> None:
        self._node("Add", x, self._w["table"])

    def _class_token(self, x: str) -> None:
        token = self._node("Expand", self._w["table"], [self._batch, 1, self._shapes[x][1]])
        self._node("Concat", token, x, axis=1)

    def _linear(self, x: str) -> None:
        y = self._node("MatMul", x, self._w["kernel"])
        if "bias" in self._w:
            self._node("Add", y, self._w["bias"])

    def _conv1d(self, x: str) -> None:
        x, given = self._node("Transpose", x, perm=[0, 2, 1]), self._given
        window = {"strides": [given["stride"]], "pads": [given["pad"]] * 2}
        y = self._node("Conv", x, self._w["kernel"], self._w["bias"], **window)
        self._node("Transpose", y, perm=[0, 2, 1])

    def _layer_norm(self, x: str) -> None:
        if self._writer.opset >= 17:
            weights = (self._w["scale"], self._w["offset"])
            self._node("LayerNormalization", x, *weights, axis=-1, epsilon=self._given["epsilon"])
        else:
            centred = self._node("Sub", x, self._writer.reduce("ReduceMean", x, -1, 1))
            self._node("Add", self._rms_norm(centred), self._w["offset"])

    def _rms_norm(self, x: str) -> Any:
        node = self._node
        square = self._writer.reduce("ReduceMean", node("Pow", x, 2.0), -1, 1)
        size = node("Sqrt", node("Add", square, self._given["epsilon"]))
        return node("Mul", node("Div", x, size), self._w["scale"])

    def _gelu(self, x: str) -> None:
        node, approximate = self._node, self._given["approximate"]
        if self._writer.opset >= 20:
            node("Gelu", x, approximate="tanh" if approximate else "none")
            return
        if approximate:
            cubic = node("Add", x, node("Mul", node("Pow", x, 3.0), 0.044715))
            step = node("Tanh", node("Mul", cubic, math.sqrt(2 / math.pi)))
        else:
            step = node("Erf", node("Div", x, math.sqrt(2)))
        node("Mul", node("Mul", x, node("Add", step, 1.0)), 0.5)

    def _silu(self, x: str) -> None:
        self._node("Mul", x, self._node("Sigmoid", x))

    def _rotary(self, x: str, positions: str) -> None:
        node, size, (tokens, width) = self._node, self._given["head_size"], self._shapes[x]
        speeds = np.tile(10000.0 ** (-np.arange(0, size, 2) / size), 2)
        at = node("Reshape", positions, [self._batch, tokens, 1, 1])
        angles = node("Mul", node("Cast", at, to=TensorProto.FLOAT), speeds)
        x = node("Reshape", x, [self._batch, tokens, width // size, size])
        first, second = (node("Slice", x, [n], [n + size // 2], [3]) for n in (0, size // 2))
        across = node("Concat", node("Neg", second), first, axis=3)
        parts = node("Mul", x, node("Cos", angles)), node("Mul", across, node("Sin", angles))
        node("Reshape", node("Add", *parts), [self._batch, tokens, width])

    def _attention(self, q: str, k: str, v: str, mask: str = "") -> None:
        node, size, batch = self._node, self._given["head_size"], self._batch
        (queries, width), keys = self._shapes[q], self._shapes[k][0]

        def heads(x: str, order: list[int]) -> Any:
            tokens, own = self._shapes[x][0], self._shapes[x][1] // size
            if own * size < width:
                x = node("Reshape", x, [batch, tokens, own, 1, size])
                x = node("Expand", x, [batch, tokens, own, width // size // own, size])
            x = node("Reshape", x, [batch, tokens, width // size, size])
            return node("Transpose", x, perm=order)

        scores = node("MatMul", heads(q, [0, 2, 1, 3]), heads(k, [0, 2, 3, 1]))
        scores = node("Div", scores, math.sqrt(size))
        if self._given["causal"]:
            scores = node("Add", scores, _HIDDEN * (1 - np.tri(queries, keys, keys - queries)))
        if mask:
            kept = node("Cast", node("Reshape", mask, [batch, 1, 1, keys]), to=TensorProto.FLOAT)
            scores = node("Add", scores, node("Mul", node("Sub", 1.0, kept), _HIDDEN))
        y = node("MatMul", node("Softmax", scores, axis=3), heads(v, [0, 2, 1, 3]))
        node("Reshape", node("Transpose", y, perm=[0, 2, 1, 3]), [batch, queries, width])

    def _gru(self, x: str, state: str) -> None:
        node, (frames, units) = self._node, self._layer["shape"]
        x, state = (node("Transpose", each, perm=[1, 0, 2]) for each in (x, state))
        weights = (self._w[role] for role in ("kernel", "state_kernel", "biases"))
        y = node("GRU", x, *weights, "", state, hidden_size=units, linear_before_reset=1)
        node("Transpose", node("Reshape", y, [frames, self._batch, units]), perm=[1, 0, 2])
