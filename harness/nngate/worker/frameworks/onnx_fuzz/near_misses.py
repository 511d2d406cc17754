"""Changes one thing in a graph. Whether it is still valid is found by running it."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from nngate.worker.frameworks.onnx_fuzz import conditioning
from nngate.worker.frameworks.onnx_fuzz.defined import IEEE, Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import WHOLE_ENDS, Draft
from nngate.worker.values import Array

SWITCHES = (
    *("keepdims", "ceil_mode", "count_include_pad", "transA", "transB", "exclusive", "reverse"),
    *("largest", "select_last_index", "noop_with_empty_axes", "allowzero", "upper", "fmod"),
)
FACTORS = ("alpha", "beta", "gamma", "epsilon", "bias", "lambd")
_SIDES = ("kernel_shape", "strides", "dilations", "pads", "output_padding")
# The inputs of these operators, after the first, are sizes, places or axes.
_SETTINGS = (
    *("Slice", "Pad", "Squeeze", "Unsqueeze", "Tile", "Gather", "CumSum", "Trilu", "TopK", "Split"),
    *("Reshape", "Expand"),
)
_TYPES = ("float64", "int32", "int64", "int32", "int64", "uint8", "int8", "int16", "uint32")


def _data(draft: Draft) -> dict[str, Array]:
    return {**draft.inputs, **draft.constants}


def second_reader(draft: Draft) -> None:
    name = draft.pick(n for n in draft.tensors(computed=True) if n not in draft.outputs)
    op = draft.pick(("", "", "Neg", "Identity", "Shape", "Relu"))
    draft.outputs.append(draft.add(op, name) if op else name)


def same_operand_twice(draft: Draft) -> None:
    node = draft.pick(node for node in draft.nodes if len(node.input) > 1 and all(node.input))
    kept, lost = draft.random.permutation(list(node.input))[:2]
    if draft.values[kept].dtype.kind != "f":
        raise Unfit("an index is no operand")
    draft.rewire(lost, kept, [node], outputs=False)
    draft.reshaped = True


def swapped_operands(draft: Draft) -> None:
    place = draft.pick(place for place, node in enumerate(draft.nodes) if len(node.input) == 2)
    draft.nodes[place] = node = copy.deepcopy(draft.nodes[place])
    node.input.reverse()
    draft.reshaped = True


def constant_or_input(draft: Draft) -> None:
    other_role(draft.pick(_data(draft)), draft)


def other_role(name: str, draft: Draft) -> None:
    """An input becomes a constant, or a constant an input."""
    old, new = (draft.inputs, draft.constants)[:: 1 if name in draft.inputs else -1]
    new[name] = old.pop(name)


def other_attribute(draft: Draft) -> None:
    def known(node: Any) -> list[str]:
        declared = () if node.domain else onnx.defs.get_schema(node.op_type, draft.opset).attributes
        changeable = (*SWITCHES, *FACTORS, *_SIDES, "axis", "axes", "perm")
        return [name for name in sorted(declared) if name in changeable]

    node = draft.pick(filter(known, draft.nodes))
    name, rank = draft.pick(known(node)), np.ndim(draft.values[node.input[0]])
    old = attributes_of(node).get(name)
    value: Any
    if name in SWITCHES:
        value = draft.pick((0, 1)) if old is None else 1 - old
    elif name in FACTORS:
        value = draft.pick((0.01, 0.5, 2.0) if name == "epsilon" else (0.0, 1.0, -1.0, 0.5, 2.0))
    elif name == "axis":
        value = draft.pick(range(-rank, rank))
    elif name in ("axes", "perm"):
        order = draft.random.permutation(rank).tolist()
        value = (
            order
            if name == "perm"
            else [n - rank * draft.chance(0.5) for n in order[: len(old or [0])]]
        )
    else:
        lowest = int("pad" not in name)
        value = list(old or [lowest] * (rank - 2) * (1 + (name == "pads")))
        value[draft.pick(range(len(value)))] = draft.pick(range(lowest, 6))
    # A pool has no weights to disagree with, but what reads its result may have.
    is_last = "Pool" in node.op_type and not draft.readers(node.output[0])
    draft.reshaped |= name not in FACTORS and not is_last
    # A fusion may check that two nodes agree, and forget to check on what.
    every = draft.chance(0.6)
    for place, each in enumerate(draft.nodes):
        if each is node or (every and each.op_type == node.op_type):
            draft.nodes[place] = with_attribute(each, name, value)


def attributes_of(node: Any) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def with_attribute(node: Any, name: str, value: Any) -> Any:
    other, kind = copy.deepcopy(node), AttributeProto.INTS if isinstance(value, list) else None
    other.ClearField("attribute")
    other.attribute.extend(kept for kept in node.attribute if kept.name != name)
    other.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return other


def other_setting(draft: Draft) -> None:
    """One value of an input that holds sizes, places or axes."""
    data = _data(draft)
    op, place, name = draft.pick(
        (node.op_type, place, name)
        for node in draft.nodes
        for place, name in enumerate(node.input)
        if place and (node.op_type in _SETTINGS or node.op_type.startswith("Reduce"))
        if name in data and data[name].dtype == np.int64 and data[name].size
    )
    values = data[name].copy()
    at = draft.pick(range(values.size))
    near = (0, 1, -1, -2, 2, int(values.flat[at]) % 64 + 1, -(int(values.flat[at]) % 64))
    values.flat[at] = draft.pick(
        WHOLE_ENDS if op == "Slice" and place < 3 and draft.chance(0.5) else near
    )
    draft.replace_data(name, values)
    draft.reshaped = True


def other_side(draft: Draft) -> None:
    """Each side of one size, or that side of one tensor, gets another size."""
    sizes = sorted({n for x in _data(draft).values() if x.dtype.kind in "fb" for n in x.shape})
    old = draft.pick(sizes)
    new = draft.pick((0, 1, 1, old + 1, 17, *sizes))
    names = list(_data(draft)) if draft.chance(0.7) else [draft.pick(_data(draft))]
    for name in names:
        draft.replace_data(name, resized(_data(draft)[name], old, new))
    draft.reshaped = True


def empty_side(draft: Draft) -> None:
    old = draft.pick(sorted({n for x in draft.inputs.values() for n in x.shape}))
    for name, x in _data(draft).items():
        draft.replace_data(name, resized(x, old, 0))
    draft.reshaped = True


def equal_sides(draft: Draft) -> None:
    """With all sides alike, a tensor fits along the wrong axis too."""
    sizes = {n for x in _data(draft).values() if x.dtype.kind == "f" for n in x.shape} - {1}
    new = draft.pick(sorted(sizes)[:-1])
    for old in sorted(sizes):
        for name, x in _data(draft).items():
            draft.replace_data(name, resized(x, old, new))
    draft.reshaped = True


def resized(x: Array, old: int, new: int) -> Array:
    if x.dtype.kind not in "fb":  # A shape, perhaps.
        return np.where(x == old, new, x).astype(x.dtype) if x.ndim == 1 and x.size < 7 else x
    return np.resize(x, [new if side == old else side for side in x.shape])


def other_rank(draft: Draft) -> None:
    """All floats lose or gain an axis; or one is laid along another axis, or is one value."""
    floats = {name: x for name, x in _data(draft).items() if x.dtype.kind == "f" and x.size}
    how = draft.pick(("lower", "higher", "scalars", "turned", "turned", "raised", "raised", "one"))
    names = floats if how in ("lower", "higher", "scalars") else [draft.pick(floats)]
    highest = max(x.ndim for x in floats.values())
    for name, x in ((name, floats[name]) for name in names):
        shape = {
            "lower": x.shape[x.ndim == highest :],
            "higher": (2,) * (x.ndim == highest) + x.shape,
            "scalars": (),
            "turned": (*x.shape, 1) if draft.chance(0.5) else x.shape[::-1],
            "raised": (1,) * draft.pick((1, highest + 1 - x.ndim)) + x.shape,
            "one": (1,) * draft.pick(range(highest + 2)),
        }[how]
        draft.replace_data(name, np.resize(x, shape).reshape(shape))
    draft.reshaped = True


def other_type(draft: Draft) -> None:
    kind = np.dtype(draft.pick(_TYPES))
    for name, x in _data(draft).items():
        if x.dtype == np.float32 and np.isfinite(x).all():
            whole = np.rint(np.clip(x * (4 if x.size > 1 else 1), -100, 100))
            draft.replace_data(name, {"f": x, "i": whole, "u": abs(whole)}[kind.kind].astype(kind))


def special_constant(draft: Draft) -> None:
    name = draft.pick(name for name, x in draft.constants.items() if x.dtype.kind == "f")
    draft.constants[name] = np.full_like(draft.constants[name], draft.pick((0, 1, 1, -1, 2, 0.5)))


def edge_values(draft: Draft) -> None:
    name = draft.pick(n for n, x in draft.inputs.items() if x.dtype.kind == "f" and x.size)
    x = draft.inputs[name].copy()
    plain = (0.0, -0.0, 1.0, -1.0, 0.5, -2.5)
    beyond = [(np.nan, np.inf, -np.inf, *plain), (np.nan,)] * 2
    allowed = all(node.op_type in IEEE for node in draft.readers(name))
    edges = draft.pick([plain, (95, -95, 1e9, -1e9), *beyond * 2 * allowed])
    for place, edge in zip(draft.random.permutation(x.size), edges):
        x.flat[place] = edge
    draft.inputs[name] = x
    if not conditioning.precisions(draft, draft.evaluated(draft.inputs)):
        raise Unfit("the other values are lost beside these")


CHANGES = {
    second_reader: 3,
    same_operand_twice: 1,
    swapped_operands: 1,
    constant_or_input: 3,
    other_attribute: 6,
    other_setting: 4,
    other_side: 3,
    empty_side: 1,
    equal_sides: 1,
    other_rank: 5,
    other_type: 2,
    special_constant: 2,
    edge_values: 2,
}
