"""Extracts parts of an exported program as separate programs."""

from __future__ import annotations

import functools
import operator
import os
from typing import Any, Mapping, Sequence

import torch

from nngate.worker.frameworks.for_torch import torch_files
from nngate.worker.frameworks.for_torch.torch_model import from_torch, to_torch, unchanged, zeros
from nngate.worker.frameworks.random_weights import disguised
from nngate.worker.values import Value


class _Graph:
    """A program without in-place operators, so that each tensor has one value."""

    def __init__(self, path: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        program = torch_files.from_exported(path).stored
        self.module = program.run_decompositions({}).module()
        self.leaves = torch.utils._pytree.tree_leaves(program.example_inputs)
        self.known: dict[Any, Any] = {}  # What is no tensor, such as a size, from the last run.
        self.seen: dict[str, Any] = {}  # The integer tensors of that run.
        graph = self.module.graph
        fed = [node for node in graph.nodes if node.op == "placeholder" and _is_tensor(node)]
        self.names = dict(zip(fed, inputs))
        (end,) = (node for node in graph.nodes if node.op == "output")
        results = [each for each in torch.utils._pytree.tree_leaves(end.args) if _is_tensor(each)]
        for node, name in zip(results, outputs):
            if node in self.names or node.op != "call_function":  # It needs a node of its own.
                with graph.inserting_before(end):
                    copy = graph.call_function(torch.ops.aten.clone.default, (node,))
                copy.meta, node = dict(node.meta), copy
            self.names[node] = name
        taken = set(self.names.values())
        for node in graph.nodes:
            self.names.setdefault(node, node.name + "_inner" * (node.name in taken))
        self.nodes = list(graph.nodes)

    def results_of(self, node: Any) -> list[Any]:
        """Return the nodes for an operator's tensors: itself, or the items of its tuple."""
        items = [user for user in node.users if user.target is operator.getitem]
        return list(filter(_is_tensor, [node, *items]))


def _is_tensor(node: Any) -> bool:
    return isinstance(node, torch.fx.Node) and torch.is_tensor(node.meta.get("val"))


@functools.lru_cache(maxsize=1)
def _opened(path: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> _Graph:
    return _Graph(path, inputs, outputs)


def _graph(model: str, ends: Sequence[Sequence[str]]) -> _Graph:
    """`ends` has the names of the model's inputs, and of its outputs."""
    return _opened(model, *map(tuple, ends))


def nodes(model: str, ends: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    graph = _graph(model, ends)
    return [
        {
            "key": key,
            "name": node.name,
            "op": ".".join(str(node.target).split(".")[:2]),
            "inputs": [graph.names[each] for each in node.all_input_nodes if _is_tensor(each)],
            "outputs": [graph.names[each] for each in graph.results_of(node)],
        }
        for key, node in enumerate(graph.nodes)
        if node.op == "call_function" and node.target is not operator.getitem
    ]


def values(
    model: str, ends: Sequence[Sequence[str]], inputs: Mapping[str, Value], names: Sequence[str]
) -> dict[str, Value]:
    graph, found, wanted = _graph(model, ends), {}, set(names)
    tensors = iter(to_torch(inputs[name]) for name in ends[0])
    fed = [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in graph.leaves]

    class Watcher(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            result = super().run_node(node)
            if isinstance(result, (bool, int, float)):
                graph.known[node] = result
            elif torch.is_tensor(result) and not result.is_floating_point():
                graph.seen[graph.names[node]] = result.clone()
            if graph.names[node] in wanted:
                found[graph.names[node]] = from_torch(result)
            return result

    with unchanged(graph.module):
        Watcher(graph.module).run(*fed, enable_io_processing=False)
    return found


def write(
    model: str,
    ends: Sequence[Sequence[str]],
    folder: str,
    keys: Sequence[int],
    inputs: Mapping[str, Any],
    constants: Mapping[str, Value],
    outputs: Mapping[str, Any],
    seed: int | None,
) -> str:
    """Write the nodes `keys` as a program, and return its path. A `seed` makes weights random."""
    whole, graph = _graph(model, ends), torch.fx.Graph()
    held: dict[str, Any] = {}
    made = {name: graph.placeholder(f"input_{n}") for n, name in enumerate(inputs)}

    def weight(name: str, value: Any) -> Any:
        if seed is not None and torch.is_tensor(value) and value.dtype != torch.bfloat16:
            value = to_torch(disguised(from_torch(value), f"{seed} {name}"))
        held[f"weight_{len(held)}"] = value
        return graph.get_attr(f"weight_{len(held) - 1}")

    def argument(node: Any) -> Any:
        name = whole.names[node]
        if name not in made and name in constants:
            made[name] = weight(name, to_torch(constants[name]))
        elif name not in made and node.op == "get_attr":
            made[name] = weight(name, operator.attrgetter(node.target)(whole.module))
        return made[name] if name in made else whole.known[node]

    for node in (whole.nodes[key] for key in sorted(keys)):
        for each in dict.fromkeys([node, *whole.results_of(node)]):
            made[whole.names[each]] = graph.node_copy(each, argument)

    def example(name: str, form: Mapping[str, Any]) -> Any:
        """Integers get values that they really had, as zero is not a valid divisor."""
        if name not in whole.seen:
            return zeros(form["dtype"], form["shape"])
        return whole.seen[name][tuple(map(slice, form["shape"]))].contiguous().clone()

    graph.output({name: made[name] for name in outputs})
    examples = tuple(map(example, inputs, inputs.values()))
    path = os.path.join(folder, "model.pt2")
    torch.export.save(torch.export.export(torch.fx.GraphModule(held, graph), examples), path)
    return path
