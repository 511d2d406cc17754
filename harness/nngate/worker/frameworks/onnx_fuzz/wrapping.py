"""Puts a node between quantise and dequantise pairs, or into a branch or a loop."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from nngate.worker.frameworks.onnx_fuzz.defined import Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, reads, renamed, type_number

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# The other float inputs of these are settings, which quantisers leave alone.
_ONE_OPERAND = ("Resize", "Clip", "Pad", "Pow", "BatchNormalization", "Dropout", "RoiAlign")
_WEIGHT_CODES = 63  # With 7 bits, sums of products do not saturate on a CPU without VNNI.


def _scale(span: float, codes: int) -> Any:
    """With few digits, so that the last bit of a CPU's arithmetic does not change it."""
    return np.float32(f"{max(span, 1e-3) / codes * 1.05:.2g}")


def _pair(draft: Draft, name: str, kind: Any, shared: Any) -> tuple[str, Any]:
    x = draft.values[name]
    low, high = float(x.min(initial=0)), float(x.max(initial=0))
    scale = _scale(high - low, 250)
    grid = shared or (scale, kind(np.iinfo(kind).min + min(round(-low / scale), 255)))
    return draft.add("DequantizeLinear", draft.add("QuantizeLinear", name, *grid), *grid), grid


def quantised(draft: Draft) -> None:
    """As a quantiser leaves a node: its weights as codes, and a pair on each other tensor."""

    def is_float(name: str) -> bool:
        return bool(getattr(draft.values.get(name), "dtype", None) == np.float32)

    fitting = [n for n in draft.nodes if n.input and is_float(n.input[0]) and is_float(n.output[0])]
    node = draft.pick(each for each in fitting if "uantize" not in each.op_type)
    kind, alike, names = draft.pick((np.uint8, np.int8)), draft.chance(0.4), {}
    grids: list[Any] = []
    for place, name in enumerate(node.input[: 1 if node.op_type in _ONE_OPERAND else None]):
        if not is_float(name):
            continue
        if name in draft.constants and place and node.op_type in _PRODUCTS:
            x = draft.constants[name]
            scale = _scale(np.abs(x).max(initial=0), _WEIGHT_CODES)
            scale, own = (grids[0][0] * grids[1][0], np.int32) if place == 2 else (scale, np.int8)
            grids.append((scale, own(0)))
            names[name] = draft.add("DequantizeLinear", np.rint(x / scale).astype(own), *grids[-1])
        else:
            names[name], grid = _pair(draft, name, kind, alike and grids and grids[0])
            grids.append(grid)
    readers = draft.readers(node.output[0])
    draft.nodes = [renamed(each, names) if each is node else each for each in draft.nodes]
    shared = alike and node.op_type not in _PRODUCTS and grids[0]
    draft.rewire(node.output[0], _pair(draft, node.output[0], kind, shared)[0], readers)


def _port(draft: Draft, name: str, like: str) -> Any:
    x = draft.values[like]
    return helper.make_tensor_value_info(name, type_number(x), [None] * x.ndim)


def _plain_node(draft: Draft) -> Any:
    tensors = draft.tensors(computed=True)
    return draft.pick(
        n for n in draft.nodes if set(n.output) <= set(tensors) and reads(n) and not n.domain
    )


def in_a_branch(draft: Draft) -> None:
    node, taken = _plain_node(draft), draft.chance(0.5)

    def branch(is_taken: bool) -> Any:
        names = {name: draft.name("b") for name in node.output}
        nodes = [renamed(node, names)]
        if not is_taken:  # It gives zeros.
            zeros = (
                helper.make_tensor("", type_number(x), x.shape, np.zeros_like(x).ravel())
                for x in (draft.values[name] for name in node.output)
            )
            nodes = [
                helper.make_node("Constant", [], [n], value=x)
                for n, x in zip(names.values(), zeros)
            ]
        ports = [_port(draft, new, old) for old, new in names.items()]
        return helper.make_graph(nodes, draft.name("branch"), [], ports)

    condition = draft.data(np.array(taken), constant=draft.chance(0.5))
    branches = {"then_branch": branch(taken), "else_branch": branch(not taken)}
    choice = helper.make_node("If", [condition], node.output, draft.name("If"), **branches)
    draft.nodes = [choice if each is node else each for each in draft.nodes]


def in_a_loop(draft: Draft) -> None:
    """The node's result is its own first input on the next turn. Another input may be carried."""
    node = _plain_node(draft)
    first, result = node.input[0], node.output[0]
    alike = (draft.values[first].shape, draft.values[first].dtype) == (
        draft.values[result].shape,
        draft.values[result].dtype,
    )
    if len(node.output) > 1 or not alike:
        raise Unfit("its result cannot be fed back")
    carried = [name for name in node.input[1:2] if name and name != first and draft.chance(0.6)]
    names = {name: draft.name("b") for name in (first, result, *carried)}
    turn, again, more = (draft.name("b") for _ in range(3))
    nodes = [helper.make_node("Identity", [again], [more]), renamed(node, names)]
    ends = [(names[result], result)]
    for name in carried:  # Handed on as it is, or through a node.
        ends.append((names[name] if draft.chance(0.5) else draft.name("b"), name))
        if ends[-1][0] != names[name]:
            nodes.append(helper.make_node("Identity", [names[name]], [ends[-1][0]]))
    if draft.chance(0.3):  # Each turn's state is gathered too.
        ends.append((draft.name("b"), first))
        nodes.append(helper.make_node("Identity", [names[first]], [ends[-1][0]]))
    scalars = [
        helper.make_tensor_value_info(n, kind, [])
        for n, kind in (
            (turn, TensorProto.INT64),
            (again, TensorProto.BOOL),
            (more, TensorProto.BOOL),
        )
    ]
    body = helper.make_graph(
        nodes,
        draft.name("body"),
        [*scalars[:2], *(_port(draft, names[name], name) for name in (first, *carried))],
        [scalars[2], *(_port(draft, *end) for end in ends)],
    )
    turns = draft.data(np.int64(draft.pick((1, 2, 3))), constant=draft.chance(0.6))
    inputs = [turns, draft.data(np.array(True), constant=True), first, *carried]
    outputs = [result, *(draft.name("t") for _ in ends[1:])]
    loop = helper.make_node("Loop", inputs, outputs, draft.name("Loop"), body=body)
    draft.nodes = [loop if each is node else each for each in draft.nodes]
    draft.outputs += outputs[1:]


CHANGES = {quantised: 6, in_a_branch: 1, in_a_loop: 2}
