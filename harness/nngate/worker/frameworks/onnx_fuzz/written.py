"""Writes a finished graph to a file, and gives its samples and facts."""

from __future__ import annotations

import contextlib
from typing import Any, Sequence

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from nngate.worker.frameworks.for_onnx import onnx_read
from nngate.worker.frameworks.onnx_fuzz import conditioning, near_misses
from nngate.worker.frameworks.onnx_fuzz.defined import ANY_SHAPE, Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, reads, type_number
from nngate.worker.values import as_value

_PLAIN = {
    getattr(AttributeProto, n) for n in ("FLOAT", "INT", "STRING", "TENSOR", "FLOATS", "INTS")
}


def written(
    draft: Draft, path: str, declared: bool = False, twice: bool = False, kept: Sequence[int] = ()
) -> dict[str, Any]:
    """`declared` writes down each tensor's shape, and `twice` tries to add a second run.

    With `kept`, only the nodes at those places are written.
    """
    runs = [draft.values]
    if twice:
        with contextlib.suppress(Exception):
            runs.append(_second_run(draft))
    draft = _part(draft, kept) if kept else draft
    model = draft.model(runs[-1])
    if declared and not runs[1:]:
        _declare_shapes(model.graph, draft.values)
    reshaped = draft.reshaped or bool(runs[1:])
    precisions = min((conditioning.precisions(draft, values) for values in runs), key=len)
    if not precisions:
        raise Unfit("rounding alone would change its outputs")
    with open(path, "wb") as file:
        file.write(model.SerializeToString())
    samples = [
        [{name: as_value(values[name]) for name in side} for side in (draft.inputs, draft.outputs)]
        for values in runs
    ]
    about = {"samples": samples, "precisions": precisions, "nodes": len(draft.nodes)}
    about["doubtful"] = reshaped and any(node.op_type not in ANY_SHAPE for node in draft.nodes)
    return {"facts": onnx_read.inspect_file(path), "graph": _spelt_out(draft), **about}


def _part(draft: Draft, kept: Sequence[int]) -> Draft:
    part = draft.copy()
    part.nodes = [draft.nodes[place] for place in kept]
    made = [name for node in part.nodes for name in node.output if name]
    read = {name: draft.values[name] for node in part.nodes for name in reads(node)}
    part.constants = {name: x for name, x in read.items() if name in draft.constants}
    part.inputs = {name: x for name, x in read.items() if name not in (*made, *draft.constants)}
    part.outputs = [
        name
        for name in made
        if name in draft.outputs or not 0 < len(part.readers(name)) == len(draft.readers(name))
    ]
    return part


def _spelt_out(draft: Draft) -> dict[str, Any] | None:
    """The nodes and each tensor's value, for another framework. None if it has no plain form."""

    def plain(attribute: Any) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    kinds = {each.type for node in draft.nodes for each in node.attribute}
    values = {name: x for name, x in draft.values.items() if name}
    if not kinds <= _PLAIN or not all(
        isinstance(x, np.ndarray) and _is_a_number(x.dtype) for x in values.values()
    ):
        return None
    nodes = [
        {
            "op": node.op_type,
            "inputs": list(node.input),
            "outputs": list(node.output),
            "attributes": {each.name: plain(each) for each in node.attribute},
        }
        for node in draft.nodes
    ]
    ends = {"constants": list(draft.constants), "outputs": draft.outputs}
    return {"nodes": nodes, "values": values, **ends}


def _is_a_number(kind: Any) -> bool:
    return bool(kind.kind in "biuf" and kind.type.__module__ == "numpy")


def _declare_shapes(graph: Any, values: dict[str, Any]) -> None:
    """Exporters write down the shapes that they saw, and some rewrites wait for those."""
    outputs = {info.name: info for info in graph.output}
    for name in (name for node in graph.node for name in node.output):
        if isinstance(values.get(name), np.ndarray):
            info = outputs[name] if name in outputs else graph.value_info.add()
            x = values[name]
            info.CopyFrom(helper.make_tensor_value_info(name, type_number(x), x.shape))


def _second_run(draft: Draft) -> dict[str, Any]:
    """Other values on the same loaded model, and mostly another shape too."""
    floats = {name: x for name, x in draft.inputs.items() if x.dtype.kind == "f"}
    old = draft.pick(sorted({side for x in floats.values() for side in x.shape}))
    new = draft.pick((old, 0, 1, old + 1, 2 * old + 3))
    others = {
        n: near_misses.resized(np.flip(x), old, new).reshape(
            [new if s == old else s for s in x.shape]
        )
        for n, x in floats.items()
    }
    inputs = {**draft.inputs, **others}
    if any(old in x.shape for name, x in draft.inputs.items() if name not in floats):
        raise Unfit("that side is not only the floats'")
    second = draft.copy()
    second.inputs, second.values = inputs, draft.evaluated(inputs)
    if any(np.ndim(second.values[n]) != draft.values[n].ndim for n in draft.tensors()):
        raise Unfit("a model has one rank for each tensor")
    second.model()
    draft.model(second.values)
    return second.values
