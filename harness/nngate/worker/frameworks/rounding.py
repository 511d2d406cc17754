"""Which outputs of a model are reached by arithmetic in a type coarser than float32."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple, Sequence


class Node(NamedTuple):
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    # rounds: it makes a coarse value. widens: it turns one into float32. moves: it copies values.
    effect: str = ""


def rounded(nodes: Iterable[Node], coarse: Iterable[Any]) -> set[Any]:
    """The tensors that may carry a rounding error. `coarse` are the weights and inputs so stored.

    A weight that is only stored in fp16, and is widened before any arithmetic, brings none.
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
