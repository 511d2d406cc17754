"""Writes a graph in another way that means the same, for an optimiser to undo."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
from onnx import TensorProto

from nngate.worker.frameworks.onnx_fuzz.draft import Draft, ints, type_number
from nngate.worker.values import Array


def _turned_twice(draft: Draft, name: str, x: Any) -> Any:
    order = draft.random.permutation(x.ndim)
    turned = draft.add("Transpose", name, perm=order.tolist())
    return draft.add("Transpose", turned, perm=np.argsort(order).tolist())


def _split_and_joined(draft: Draft, name: str, x: Any) -> Any:
    axis = draft.pick(range(x.ndim))
    first = draft.pick(range(x.shape[axis] + 1))
    sizes = ints(first, x.shape[axis] - first)
    return draft.add("Concat", *draft.add("Split", name, sizes, outputs=2, axis=axis), axis=axis)


def _with_an_axis_and_without(draft: Draft, name: str, x: Any) -> Any:
    axes = ints(draft.pick(range(-x.ndim - 1, x.ndim + 1)))
    op = draft.pick(("Squeeze", "Squeeze", "ReduceSum"))
    how = {"keepdims": 0} if op == "ReduceSum" else {}
    return draft.add(op, draft.add("Unsqueeze", name, axes), axes, **how)


def _neutral(op: str, value: int) -> Callable[..., Any]:
    def detour(draft: Draft, name: str, x: Any) -> Any:
        shape = draft.pick(((), (1,) * x.ndim, x.shape[-1:]))
        return draft.add(op, name, np.full(shape, value, x.dtype))

    return detour


DETOURS: tuple[Callable[..., Any], ...] = (
    lambda d, name, x: d.add("Identity", name),
    lambda d, name, x: d.add("Dropout", name),
    lambda d, name, x: d.add("Cast", name, to=type_number(x)),
    lambda d, name, x: d.add("Cast", name, to=type_number(x)),
    lambda d, name, x: d.add("Cast", d.add("Cast", name, to=TensorProto.DOUBLE), to=type_number(x)),
    lambda d, name, x: d.add("Neg", d.add("Neg", name)),
    lambda d, name, x: d.add("Not", d.add("Not", name)),
    lambda d, name, x: d.add("Expand", name, d.add("Shape", name)),
    lambda d, name, x: d.add("Reshape", d.add("Reshape", name, ints(-1)), d.add("Shape", name)),
    lambda d, name, x: d.add("Slice", name, ints(0), ints(2**63 - 1), ints(-1)),
    lambda d, name, x: d.add("Pad", name, np.zeros(2 * x.ndim, np.int64)),
    lambda d, name, x: d.add("Concat", name, x[:0], axis=0),
    lambda d, name, x: d.add("Where", np.array(True), name, name),
    _turned_twice,
    _split_and_joined,
    _with_an_axis_and_without,
    *(_neutral(*each) for each in (("Mul", 1), ("Div", 1), ("Add", 0), ("Sub", 0))),
)


def detour(draft: Draft) -> None:
    """A tensor passes through nodes that leave it as it is."""
    name = draft.pick(draft.tensors())
    readers = draft.readers(name)
    some = readers if draft.chance(0.7) else readers[:1]
    draft.rewire(name, draft.pick(DETOURS)(draft, name, draft.values[name]), some)


def _like(draft: Draft, name: str, number: float) -> Any:
    return np.array(number, draft.values[name].dtype)


# For a node with no attributes: the same, in other operators.
_SPELLINGS: dict[str, tuple[Callable[..., Any], ...]] = {
    "Div": (
        lambda d, a, b: d.add("Mul", a, d.add("Div", _like(d, b, 1), b)),
        lambda d, a, b: d.add("Mul", d.add("Reciprocal", b), a),
    ),
    "Sub": (lambda d, a, b: d.add("Add", a, d.add("Neg", b)),),
    "Add": (lambda d, a, b: d.add("Sum", b, a), lambda d, a, b: d.add("Sub", a, d.add("Neg", b))),
    "Neg": (lambda d, a: d.add("Mul", a, _like(d, a, -1)),),
    "Reciprocal": (lambda d, a: d.add("Div", _like(d, a, 1), a),),
    "Sqrt": (lambda d, a: d.add("Pow", a, _like(d, a, 0.5)),),
    "Relu": (
        lambda d, a: d.add("Max", a, _like(d, a, 0)),
        lambda d, a: d.add("Clip", a, _like(d, a, 0)),
    ),
    "Abs": (lambda d, a: d.add("Max", a, d.add("Neg", a)),),
    "MatMul": (
        lambda d, a, b: d.add("Gemm", a, b),
        lambda d, a, b: d.add("Einsum", a, b, equation="...ij,...jk->...ik"),
    ),
    "Where": (lambda d, c, a, b: d.add("Where", d.add("Not", c), b, a),),
    "Greater": (lambda d, a, b: d.add("Less", b, a),),
}


def other_spelling(draft: Draft) -> None:
    node = draft.pick(n for n in draft.nodes if n.op_type in _SPELLINGS and not n.attribute)
    spelt = draft.pick(_SPELLINGS[node.op_type])(draft, *node.input)
    draft.rewire(node.output[0], spelt, draft.readers(node.output[0]))


def computed_setting(draft: Draft) -> None:
    """A list of whole numbers, such as a shape, comes from a chain of nodes."""
    data = {**draft.inputs, **draft.constants}
    name = draft.pick(n for n, x in data.items() if x.dtype == np.int64 and x.ndim == 1 and x.size)
    readers = draft.readers(name)
    draft.rewire(name, computed(draft, data[name]), readers)


def computed(draft: Draft, x: Array) -> str:
    """The last tensor of new nodes that compute the list `x`."""

    def source(values: Any) -> str:
        return draft.data(values, constant=draft.chance(0.4))

    def from_shapes(side: int) -> Any:
        owners = [(n, axis) for n, each in draft.inputs.items() for axis in range(each.ndim)]
        owners = [(n, axis) for n, axis in owners if draft.inputs[n].shape[axis] == side]
        if not owners:
            return ints(side)
        owner, axis = draft.pick(owners)
        picked = draft.add("Gather", draft.add("Shape", owner), np.int64(axis))
        return draft.add("Unsqueeze", picked, ints(0))

    chains: tuple[Callable[[], Any], ...] = (
        lambda: draft.add("Concat", *map(from_shapes, x.tolist()), axis=0),
        lambda: draft.add("Concat", *map(from_shapes, x.tolist()), axis=0),
        lambda: draft.add("Reshape", source(x[None]), ints(draft.pick((-1, x.size)))),
        lambda: draft.add("Squeeze", source(x[:, None]), ints(1)),
        lambda: draft.add("Cast", source(x.clip(-(2**31), 2**31 - 1).astype(np.int32)), to=7),
        lambda: draft.add("Gather", source(x[::-1].copy()), np.arange(x.size)[::-1].copy()),
        lambda: draft.add("Slice", source(np.append(x, 3)), ints(0), ints(-1)),
        lambda: draft.add("Mul", source(x), np.int64(1)),
    )
    return str(draft.pick(chains)())


CHANGES = {detour: 5, other_spelling: 2, computed_setting: 3}
