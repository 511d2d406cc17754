"""Finds the tensors that depend on arithmetic in a precision lower than float32."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple, Sequence


class Node(NamedTuple):
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    # "rounds" makes a low-precision value, "widens" converts one to float32, "moves" copies values.
    effect: str = ""


def rounded(nodes: Iterable[Node], coarse: Iterable[Any]) -> set[Any]:
    """Return the tensors that may have a rounding error.

    `coarse` lists the weights and inputs that are stored in low precision. A weight that is stored
    in fp16 but widened before any arithmetic adds no error.
    """
    stored = set(coarse)
    found: set[Any] = set()
    for node in nodes:
        reads = not stored.isdisjoint(node.inputs)
        computes = reads and node.effect not in ("widens", "moves")
        if computes or node.effect == "rounds" or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
        elif reads and node.effect == "moves":
            stored.update(node.outputs)
    return found | stored
