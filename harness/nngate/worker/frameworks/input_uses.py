"""Finds what a graph uses each input for, so that seeded values can be valid.

Operators go by ONNX's names. Other formats translate theirs.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping, Optional, Sequence

import numpy as np

Use = Mapping[str, Any]  # A `role`, and for some a `count` or the `values`.
Shape = Sequence[Optional[int]]

# These hand on the values of their first input. The joins hand on those of any.
_PASSES = {
    *("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"),
    *("Slice", "Expand", "Tile", "Gather", "GatherND", "Split", "Pad", "DequantizeLinear"),
}
_JOINS = ("Concat", "Where")
_BY_AXIS = ("Gather", "GatherElements", "ScatterElements", "Scatter", "GatherBlockQuantized")
_EMBEDDINGS = ("EmbedLayerNormalization", "QEmbedLayerNormalization")
_MASKS = {("Attention", 3), ("QAttention", 5), ("MultiHeadAttention", 4)}
_MASKS |= {(op, 7) for op in _EMBEDDINGS}
_FEW_SETTINGS = 8
_ROLES = ("values", "index", "length", "positions", "switch", "mask")  # The first found wins.


@dataclass(frozen=True)
class Node:
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)


class Wiring:
    def __init__(
        self, nodes: Sequence[Node], shapes: Mapping[str, Shape], constants: Mapping[str, Any]
    ) -> None:
        """`constants` has the values of the small ones."""
        self._shapes, self._constants = shapes, constants
        self._writers = {name: node for node in nodes for name in node.outputs}
        self._readers: dict[str, list[tuple[Node, int]]] = {}
        for node in nodes:
            for position, name in enumerate(node.inputs):
                self._readers.setdefault(name, []).append((node, position))

    def use_of(self, name: str, is_float: bool) -> Use | None:
        size = _size(self._shapes.get(name))
        noisy = self._noise_levels(name, size) if is_float and 0 < size <= _FEW_SETTINGS else ()
        if any(noisy):
            return {"role": "values", "values": [float(not each) for each in noisy]}
        found = [
            use
            for node, position, offset in self._reads(name)
            for use in [self._use(node, position, offset, size, is_float)]
            if use
        ]
        ranked = sorted(found, key=lambda use: (_ROLES.index(use["role"]), use.get("count") or 0))
        return ranked[0] if ranked else None

    def _noise_levels(self, name: str, size: int) -> list[bool]:
        """Which of an input's values scale a random draw. With zeros there, it has no effect."""
        if size == 1:
            return [self._scales_a_draw(name)]
        picks = (node for node, at in self._readers.get(name, ()) if (node.op, at) == ("Gather", 0))
        noisy = [self._number(n.inputs[1]) for n in picks if self._scales_a_draw(n.outputs[0])]
        return [place in noisy or place - size in noisy for place in range(size)]

    def _scales_a_draw(self, name: str) -> bool:
        products = (node.inputs[1 - at] for node, at, _ in self._reads(name) if node.op == "Mul")
        return any(map(self._is_drawn, products))

    def _is_drawn(self, name: str, depth: int = 4) -> bool:
        writer = self._writers.get(name)
        if writer is None or writer.op.startswith("Random") or not depth:
            return writer is not None and writer.op.startswith("Random")
        sources = writer.inputs if writer.op == "Mul" else writer.inputs[: writer.op in _PASSES]
        return any(self._is_drawn(each, depth - 1) for each in sources)

    def _reads(self, name: str) -> Iterator[tuple[Node, int, int]]:
        """Each place that the input's values reach, and what has been added to them by then."""
        waiting, seen = [(name, 0)], {name}
        while waiting:
            tensor, offset = waiting.pop()
            for node, position in self._readers.get(tensor, ()):
                yield node, position, offset
                added = self._number(node.inputs[1 - position]) if node.op == "Add" else None
                passes = (node.op in _PASSES and not position) or node.op in _JOINS
                if passes or (added is not None and added % 1 == 0):
                    new = [each for each in node.outputs if each not in seen]
                    seen.update(new)
                    waiting += [(each, offset + int(added or 0)) for each in new]

    def _use(self, node: Node, position: int, offset: int, size: int, is_float: bool) -> Use | None:
        if is_float:
            return self._float_use(node, position, size)
        values, count = self._settings(node, position, size), self._table(node, position)
        if values is not None:
            return {"role": "values", "values": values}
        if count:
            return {"role": "index", "count": max(count - offset, 1)}
        if node.op in ("LSTM", "GRU", "RNN") and position == 4:
            return {"role": "length", "count": self._side(node.inputs[0], 0)}
        if node.op == "ReverseSequence" and position == 1:
            axis = node.attributes.get("time_axis", 0)
            return {"role": "length", "count": self._side(node.inputs[0], axis)}
        if node.op in ("Less", "Greater") and self._source(node.inputs[1 - position]) == "Range":
            return {"role": "length", "count": None}
        if node.op == "RotaryEmbedding" or self._turns_a_wave(node):
            return {"role": "positions"}
        if node.op == "If":
            return {"role": "switch"}
        return {"role": "mask"} if not offset and self._reads_a_mask(node, position) else None

    def _float_use(self, node: Node, position: int, size: int) -> Use | None:
        if (node.op, position) in (("Resize", 2), ("Upsample", 1)):
            return {"role": "values", "values": [1, 1, *[2] * (size - 2)][-size:]}
        if node.op == "Sub" and self._reads_a_mask(node, position):
            later = self._readers.get(node.outputs[0], ())
            factors = (self._number(n.inputs[1 - at]) for n, at in later if n.op == "Mul")
            return {"role": "mask"} if any((k or 0) <= -1000 for k in factors) else None
        return None

    def _table(self, node: Node, position: int) -> int | None:
        """How many entries this input of the node can point at, if it is an index."""
        op, data = node.op, node.inputs[0]
        if op in _BY_AXIS and position == 1:
            return self._side(data, node.attributes.get("axis", 0))
        if op in ("GatherND", "ScatterND") and position == 1:
            first, depth = node.attributes.get("batch_dims", 0), self._side(node.inputs[1], -1)
            sides = [self._side(data, first + axis) for axis in range(depth or 1)]
            return min(filter(None, sides), default=None)
        if op in _EMBEDDINGS and position < 2:
            return self._side(node.inputs[2 + 2 * position], 0)
        if op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss") and position == 1:
            return self._side(data, 1)
        if op == "RoiAlign" and position == 2:
            return self._side(data, 0)
        return int(self._number(node.inputs[1]) or 0) if (op, position) == ("OneHot", 0) else None

    def _settings(self, node: Node, position: int, size: int) -> list[int] | None:
        """Values that suit this input of the node, if it is a shape, axes or the like."""
        op, shape = node.op, [side or 1 for side in self._shapes.get(node.inputs[0]) or ()]
        if not position or not size or size != _size(self._shapes.get(node.inputs[position])):
            return None
        if op == "Reshape":
            return _factors(_size(shape), size) if shape else [*[1] * (size - 1), -1]
        if op == "Expand":
            return [side + (side == 1) for side in [*[1] * size, *shape][-size:]]
        if op == "Resize" and position == 3:
            return [side * (1 + (axis > 1)) for axis, side in enumerate(shape)][-size:] or None
        if op == "TopK":
            return [max((self._side(node.inputs[0], node.attributes.get("axis", -1)) or 1) // 2, 1)]
        if op == "Slice":  # Its starts, ends, axes and steps.
            return ([0] * size, [max(shape or [1])] * size, list(range(size)), [1] * size)[
                position - 1
            ]
        if op == "Split":
            total = self._side(node.inputs[0], node.attributes.get("axis", 0)) or size
            return [total // size + (part < total % size) for part in range(size)]
        if op == "Squeeze":
            return [axis for axis, side in enumerate(shape) if side == 1][:size] or None
        by_axes = op in ("Unsqueeze", "CumSum") or op.startswith("Reduce")
        return list(range(size)) if by_axes else None

    def _reads_a_mask(self, node: Node, position: int) -> bool:
        other = self._number(node.inputs[1 - position]) if len(node.inputs) == 2 else None
        return (
            (node.op, position) in _MASKS
            or (node.op == "Cast" and node.attributes.get("to") == "bool")
            or (node.op == "Equal" and other in (0, 1))
            or (node.op == "Sub" and position == 1 and other == 1)
        )

    def _turns_a_wave(self, node: Node) -> bool:
        """Whether the node is a product that goes into a sine, as rotary positions do."""
        products = node.outputs if node.op in ("Mul", "MatMul", "Einsum") else ()
        return any(reader.op == "Sin" for name in products for reader, _, _ in self._reads(name))

    def _source(self, name: str) -> str:
        """The operator that computed a tensor's values."""
        writer = self._writers.get(name)
        if writer is None:
            return ""
        return self._source(writer.inputs[0]) if writer.op in _PASSES else writer.op

    def _number(self, name: str) -> float | None:
        value = self._constants.get(name)
        plain = value is not None and value.size == 1 and value.dtype.kind in "iuf"
        return float(np.ravel(self._constants[name])[0]) if plain else None

    def _side(self, name: str, axis: int) -> int | None:
        shape = self._shapes.get(name) or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None


def _size(shape: Shape | None) -> int:
    """Zero if it is not known."""
    return 0 if shape is None else int(np.prod([side or 0 for side in shape]))


def _factors(count: int, parts: int) -> list[int]:
    """Sides that are as near to each other as they can be, and hold `count` values."""
    if parts == 1:
        return [count]
    first = max(n for n in range(1, round(count ** (1 / parts)) + 1) if count % n == 0)
    return [first, *_factors(count // first, parts - 1)]
