"""Extracts parts of a .tflite model as separate models."""

from __future__ import annotations

import collections
import copy
import functools
import os
from typing import Any, Iterable, Mapping, Sequence

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nngate.worker.frameworks.for_litert import tflite_file
from nngate.worker.frameworks.random_weights import disguised
from nngate.worker.values import Value

_SIDES = ("inputs", "outputs", "intermediates")


@functools.lru_cache(maxsize=1)
def _loaded(path: str) -> tuple[Any, list[str]]:
    """Return the model, and a name for each tensor that no other has."""
    model = tflite_file.read(path)
    graph = model.subgraphs[0]
    names = [(tensor.name or b"").decode(errors="replace") for tensor in graph.tensors]
    counts, ends = collections.Counter(names), {*graph.inputs, *graph.outputs}
    return model, [
        name if n in ends or (name and counts[name] == 1) else f"{name}#{n}"
        for n, name in enumerate(names)
    ]


def _tensors(operator: Any, side: str) -> list[int]:
    numbers = getattr(operator, side)
    return [] if numbers is None else [int(n) for n in numbers if n >= 0]


def nodes(model: str) -> list[dict[str, Any]]:
    whole, names = _loaded(model)
    return [
        {
            "key": key,
            "name": "".join(names[n] for n in _tensors(operator, "outputs")[:1]),
            "op": tflite_file.name_of(whole, operator),
            **{side: [names[n] for n in _tensors(operator, side)] for side in _SIDES[:2]},
        }
        for key, operator in enumerate(whole.subgraphs[0].operators or ())
    ]


def write(
    model: str,
    folder: str,
    keys: Sequence[int],
    inputs: Mapping[str, Any],
    constants: Mapping[str, Value],
    outputs: Mapping[str, Any],
    seed: int | None,
) -> str:
    """Write the nodes `keys` as a model, and return its path. A `seed` makes the weights random."""
    whole, names = _loaded(model)
    source, graph, part = whole.subgraphs[0], schema.SubGraphT(), schema.ModelT()
    graph.operators = [copy.copy(source.operators[key]) for key in sorted(keys)]
    ends = [[names.index(name) for name in side] for side in (inputs, outputs)]
    used = (n for each in graph.operators for side in _SIDES for n in _tensors(each, side))
    places = {old: new for new, old in enumerate(dict.fromkeys([*ends[0], *used]))}
    graph.tensors = [copy.copy(source.tensors[n]) for n in places]
    graph.inputs, graph.outputs = ([places[n] for n in side] for side in ends)
    for operator in graph.operators:
        for side in (side for side in _SIDES if getattr(operator, side) is not None):
            setattr(operator, side, [places.get(n, -1) for n in getattr(operator, side)])
    calls = any("subgraph" in key for op in graph.operators for key in tflite_file.options_of(op))
    part.version, part.description = whole.version, b"nngate"
    part.subgraphs = [graph, *(copy.deepcopy(whole.subgraphs[1:]) if calls else ())]
    _keep_only_what_is_used(part, whole)
    for old, tensor in zip(places, graph.tensors):
        name, dtype = names[old], tflite_file.TYPES[tensor.type]
        tensor.name, tensor.shapeSignature = name.encode(), None
        if name in inputs:
            tensor.shape = list(inputs[name]["shape"])
        elif name in constants:
            tflite_file.set_values(part, tensor, dtype, constants[name])
    if seed is not None:
        _randomise_weights(part, seed)
    path = os.path.join(folder, "model.tflite")
    tflite_file.save(part, path)
    _record_shapes(part, path)
    return path


def _keep_only_what_is_used(part: Any, whole: Any) -> None:
    """Other weights may be private, and a runtime refuses an operator that is only listed."""

    def renumbered(holders: Iterable[Any], field: str, items: Any, first: list[int]) -> list[Any]:
        places = {old: new for new, old in enumerate(first)}
        for holder in holders:
            setattr(holder, field, places.setdefault(getattr(holder, field), len(places)))
        return [items[old] for old in places]

    tensors = (tensor for graph in part.subgraphs for tensor in graph.tensors)
    operators = (operator for graph in part.subgraphs for operator in graph.operators or ())
    part.buffers = renumbered(tensors, "buffer", whole.buffers, [0])
    part.operatorCodes = renumbered(operators, "opcodeIndex", whole.operatorCodes, [])


def _randomise_weights(model: Any, seed: int) -> None:
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        values, dtype = tflite_file.constant(model, tensor), tflite_file.TYPES[tensor.type]
        if values is not None:
            quantised = tflite_file.parameters(tensor) is not None
            drawn = disguised(values, f"{seed} {tensor.name}", quantised)
            tflite_file.set_values(model, tensor, dtype, drawn)
    _keep_only_what_is_used(model, copy.copy(model))


def _record_shapes(model: Any, path: str) -> None:
    """Store the shapes that follow from the inputs'. Compilers trust those in the file."""
    interpreter = Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    tensors = model.subgraphs[0].tensors
    for detail in interpreter.get_tensor_details():
        if detail["index"] < len(tensors):
            tensors[detail["index"]].shape = detail["shape"].tolist()
    del interpreter  # It maps the file.
    tflite_file.save(model, path)
