"""A model as nodes and tensors, whatever its framework."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_ONLY_THE_SHAPE = ("Shape", "ShapeN", "Size", "Rank")


@dataclass(frozen=True, eq=False)
class Node:
    key: int  # Its id in the framework's worker.
    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class Ends:
    """The tensors that connect a set of nodes to the rest of the model."""

    inputs: list[str]
    constants: list[str]  # Computed by other nodes, but the same for any data.
    outputs: list[str]


class Wiring:
    def __init__(
        self, nodes: Iterable[Node], inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self._inputs, self._outputs = set(inputs), set(outputs)
        self._writer = {name: node for node in nodes for name in node.outputs}
        self.nodes = self._in_order(outputs)
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.varying = set(inputs)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                self.readers[name].append(node)
            if node.op not in _ONLY_THE_SHAPE and self.varying.intersection(node.inputs):
                self.varying.update(node.outputs)

    @property
    def tensors(self) -> list[str]:
        """The tensors at which the model can be cut."""
        return [name for node in self.nodes for name in node.outputs]

    def ends(self, part: Sequence[Node], *, only_leaves: bool = False) -> Ends:
        """The part's ends. Tensors read only inside it are not outputs, which would stop fusion."""
        inside = set(part)
        fed = [
            name
            for name in dict.fromkeys(name for node in part for name in node.inputs)
            if name in self._inputs or (name in self._writer and self._writer[name] not in inside)
        ]

        def leaves(name: str) -> bool:
            within = [reader in inside for reader in self.readers[name]]
            wanted = name in self._outputs or not all(within)
            return wanted and not (only_leaves and any(within))

        return Ends(
            [name for name in fed if name in self.varying],
            [name for name in fed if name not in self.varying],
            [name for node in part for name in node.outputs if leaves(name)],
        )

    def _in_order(self, outputs: Sequence[str]) -> list[Node]:
        """The nodes in depth-first order, so branches stay together and weights near their use."""
        ordered: list[Node] = []
        seen: set[Node] = set()
        stack = [(self._writer[name], False) for name in reversed(outputs) if name in self._writer]
        while stack:
            node, done = stack.pop()
            if done:
                ordered.append(node)
            elif node not in seen:
                seen.add(node)
                stack.append((node, True))
                stack += [(self._writer[n], False) for n in node.inputs[::-1] if n in self._writer]
        return ordered
