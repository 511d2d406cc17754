"""Runs a float graph as an ideal converter would leave it, in int8 or in a half type."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

import numpy as np

from nngate.worker.arithmetic import floats
from nngate.worker.arithmetic import graph as roles
from nngate.worker.arithmetic.graph import Arithmetic, Graph, Node, computed, is_float
from nngate.worker.scheme import Scheme
from nngate.worker.values import Array

Ranges = Mapping[str, Sequence[Any]]  # The lowest and the highest value.
_BY_CHANNEL = "{}/channels"  # Names the ranges along a tensor's last axis.
_LARGEST_HALF = 65504.0
_JITTER = 0.02  # A range that is wider by up to this gives another draw of the same noise.


class _Lowered(Arithmetic):
    """Rounds each tensor where a node uses it as data, and each output."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        if self.graph.varying.isdisjoint(node.outputs):
            return values
        for position, name in enumerate(node.inputs[: node.operands]):
            if is_float(values[position]) and values[position].size:
                values[position] = self.lowered(name, values[position], node, position)
        return values

    def result(self, name: str, value: Any) -> Any:
        return self.lowered(name, value, None, 0) if is_float(value) and value.size else value

    def lowered(self, name: str, x: Array, reader: Node | None, position: int) -> Array:
        raise NotImplementedError


class Halved(_Lowered):
    """Rounds the model's own half tensors. With a `half` type, it rounds all others to that."""

    def __init__(self, graph: Graph, number: int, half: str) -> None:
        super().__init__(graph)
        self._half = half
        self._shift = np.random.RandomState(number).uniform(0.5, 1) if number else 1.0

    def lowered(self, name: str, x: Array, reader: Node | None, position: int) -> Array:
        half = self.graph.halves.get(name, self._half)
        if half == "float16" and name not in self.graph.varying:
            # Converters hold a mask of -1e9 to the type's range.
            x = np.asarray(np.where(np.isfinite(x), np.clip(x, -_LARGEST_HALF, _LARGEST_HALF), x))
        return floats.rounded(x, half, self._shift) if half else x


class Calibration(_Lowered):
    """Changes nothing, and notes the range of each tensor in one sample."""

    def __init__(self, graph: Graph, scheme: Scheme) -> None:
        super().__init__(graph)
        self._percentile = scheme.percentile if scheme.calibration == "percentile" else 100
        self._smooths = bool(scheme.smoothing)
        self.ranges: dict[str, Sequence[Any]] = {}

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        if self._smooths and _is_dense(self.graph, node, values):
            rows = np.nan_to_num(values[0].reshape(-1, values[0].shape[-1]), posinf=0, neginf=0)
            self.ranges[_BY_CHANNEL.format(node.inputs[0])] = (rows.min(0), rows.max(0))
        return super().read(node, values)

    def lowered(self, name: str, x: Array, reader: Node | None, position: int) -> Array:
        if name in self.graph.varying and name not in self.ranges:
            self.ranges[name] = _ends(x, self._percentile)
        return x


def joined(samples: Sequence[Ranges], scheme: Scheme) -> Ranges:
    """The range of each tensor, from its ranges in the calibration samples."""
    ranges = {}
    for name in set().union(*samples):
        lows, highs = np.stack([each[name] for each in samples if name in each], 1)
        ends = (
            (lows.min(0), highs.max(0))
            if scheme.calibration == "minmax"
            else (lows.mean(0), highs.mean(0))
        )
        ranges[name] = [end.tolist() for end in ends]
    return ranges


class Quantised(_Lowered):
    def __init__(self, graph: Graph, number: int, scheme: Scheme, ranges: Ranges) -> None:
        super().__init__(graph)
        self._scheme, self._ranges, self._firsts = scheme, ranges, _first_convolutions(graph)
        self._wider = 1 + _JITTER * np.random.RandomState(number).uniform(0.2, 1) * bool(number)

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        ends = self._ranges.get(_BY_CHANNEL.format(next(iter(node.inputs), "")))
        if not (ends and self._takes(node) and _is_dense(self.graph, node, values)):
            return super().read(node, values)
        # SmoothQuant divides each channel of the data by a gain, and multiplies the weights by it.
        (x, w), alpha, axis = values[:2], self._scheme.smoothing, node.channel_axis % 2
        data, weights = (np.maximum(np.abs(v).max(n), 1e-9) for v, n in ((ends, 0), (w, axis)))
        gain = (data**alpha / weights ** (1 - alpha)).astype(x.dtype)
        values[0] = self._activation(x / gain, _ends(np.array(ends) / gain, 100)) * gain
        values[1] = self._weights(w * np.expand_dims(gain, axis), node) / np.expand_dims(gain, axis)
        return values

    def lowered(self, name: str, x: Array, reader: Node | None, position: int) -> Array:
        writer = self.graph.writers.get(name)
        if name not in self.graph.varying:
            if reader is None or not self._takes(reader):
                return x
            if reader.role == roles.PRODUCT and position:
                return self._weights(x, reader) if position == 1 else x  # A bias has 32 bits.
            return self._activation(x, _ends(x, 100))
        by_writer = self._takes(writer) and not self._scheme.only_products
        if not (self._takes(reader) or by_writer) or self._is_inside_a_layer(name):
            return x
        return self._activation(x, self._ranges.get(name) or _ends(x, 100))

    def _takes(self, node: Node | None) -> bool:
        """Whether the scheme quantises this node."""
        scheme = self._scheme
        if node is None or node.op in scheme.float_ops:
            return False
        names = (node.name, *node.outputs)
        if any(re.fullmatch(pattern, name) for pattern in scheme.float_nodes for name in names):
            return False
        return node.role == roles.PRODUCT or not scheme.only_products

    def _is_inside_a_layer(self, name: str) -> bool:
        """Whether a tensor is fused away, or only holds codes that were rounded before."""
        writer, readers = self.graph.writers.get(name), self.graph.readers.get(name, [])
        if writer is None:
            return False
        sources = [n for n in writer.inputs[: writer.operands] if n]
        if writer.role == roles.MOVE and len(sources) == 1 and self._takes(writer):
            return True
        alone = len(readers) == 1 and name not in self.graph.outputs
        return alone and readers[0].role in (roles.CLAMP, roles.FOLDED)

    def _activation(self, x: Array, ends: Sequence[float]) -> Array:
        low, high = min(ends[0], 0) * self._wider, max(ends[1], 0) * self._wider
        kind, count = self._scheme.activations, 2**self._scheme.activation_bits - 1
        if kind == "symmetric" or (kind != "asymmetric" and low < 0):
            high, count = max(high, -low), count - 1
            low = -high
        scale = (high - low) / count or 1.0
        first = round(low / scale)
        return np.asarray(np.clip(np.rint(x / scale), first, first + count) * scale, x.dtype)

    def _weights(self, w: Array, node: Node) -> Array:
        axis = node.channel_axis % w.ndim
        others = tuple(n for n in range(w.ndim) if n != axis or w.ndim == 1)
        peak = np.abs(w).max(others, keepdims=True)
        if not self._scheme.per_channel:  # One scale serves the weights as they are once folded.
            gain = 1 if node.gain is None else np.abs(node.gain).reshape(peak.shape) + 1e-30
            peak = (peak * gain).max() / gain
        first = self._scheme.first_weight_bits if node.outputs[0] in self._firsts else None
        most = 2 ** ((first or self._scheme.weight_bits) - 1) - 1
        scale = np.where(peak > 0, peak * self._wider / most, 1).astype(w.dtype)
        return np.asarray(np.rint(w / scale) * scale)


class EachAlone(Arithmetic):
    """Runs in floats, and notes how much each node loses when it alone is in lower precision."""

    def __init__(self, lowered: _Lowered) -> None:
        self._lowered = lowered
        self._noisy: dict[str, Any] = {}
        self.noise: list[tuple[float, str]] = []  # As a share of the signal, and the node.

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        self._noisy = {}
        if not self._lowered.graph.varying.isdisjoint(node.outputs):
            outputs = computed(node, self._lowered.read(node, list(values)))
            self._noisy = dict(zip(node.outputs, outputs))
        return values

    def written(self, node: Node, name: str, value: Any) -> Any:
        noisy: Any = self._noisy.get(name)
        if is_float(value) and is_float(noisy) and np.shape(noisy) == value.shape and value.size:
            error = np.abs(self._lowered.result(name, noisy) - value)[np.isfinite(value)]
            # Means of magnitudes, as a few huge values would hide that all others are lost.
            signal = np.abs(value - np.median(value))[np.isfinite(value)]
            if signal.any():
                share = np.nan_to_num(np.mean(error) / np.mean(signal), nan=np.inf)
                self.noise.append((float(share), f"{node.name or name} ({node.op})"))
        return super().written(node, name, value)


def _is_dense(graph: Graph, node: Node, values: Sequence[Any]) -> bool:
    """Whether a node multiplies rows of data by a constant matrix."""
    if node.role != roles.PRODUCT or node.inputs[1] in graph.varying:
        return False
    x, w = values[:2]
    fits = w.ndim == 2 and x.size and x.shape[-1] == w.shape[1 - node.channel_axis % 2]
    return bool(fits and is_float(x) and node.inputs[0] in graph.varying)


def _first_convolutions(graph: Graph) -> set[str]:
    """The outputs of the convolutions that an input reaches without passing another."""
    reached = set(graph.inputs)
    found: set[str] = set()
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            (found if "conv" in node.op.lower() else reached).update(node.outputs)
    return found


def _ends(x: Array, percentile: float) -> Sequence[float]:
    ends: Any = (x.min(), x.max())
    if percentile < 100 or not np.isfinite(ends).all():
        finite = x[np.isfinite(x)]
        ends = np.percentile(finite, [100 - percentile, percentile]) if finite.size else (0, 0)
    return list(map(float, ends))
