"""Derives further cases from a written one. No chance has a part in them."""

from __future__ import annotations

import contextlib
import os
from functools import partial
from typing import Any, Callable, Iterator, Sequence, Tuple

import numpy as np

from nngate.worker.frameworks.for_onnx.onnx_program import schema_of
from nngate.worker.frameworks.onnx_fuzz.corpus import Seed, add_seed
from nngate.worker.frameworks.onnx_fuzz.defined import IEEE
from nngate.worker.frameworks.onnx_fuzz.draft import WHOLE_ENDS, Draft, ints, quietly
from nngate.worker.frameworks.onnx_fuzz.near_misses import (
    FACTORS,
    SWITCHES,
    attributes_of,
    other_role,
    with_attribute,
)
from nngate.worker.frameworks.onnx_fuzz.written import written
from nngate.worker.values import Array

Change = Callable[[Draft], None]
Variation = Tuple[
    str, Sequence[Change]
]  # Its name, and the ways to make it. The first valid counts.

_LONGEST_SHAPE = 5  # Fewer whole numbers than that may be sizes.


def sweep(seed: Seed, folder: str) -> dict[str, Any]:
    """Write each valid variation as `NAME.onnx`. Returns their facts and samples, by name."""
    start = Draft(max(seed["opsets"], key=lambda opset: opset == 19), None)
    found: dict[str, Any] = {}
    with quietly(), contextlib.suppress(Exception):  # The evaluator does not run every case.
        start.outputs = add_seed(start, seed, {})
        start.settle()
        seen = {_content(start)}
        for name, ways in list(_variations(start)):
            for way in ways:
                with contextlib.suppress(Exception):
                    draft = start.copy()
                    way(draft)
                    draft.settle()
                    if _content(draft) not in seen:
                        found[name] = written(draft, os.path.join(folder, f"{name}.onnx"))
                        del found[name]["graph"]
                        seen.add(_content(draft))
                    break
    return found


def _content(draft: Draft) -> tuple[bytes, ...]:
    return (draft.model().SerializeToString(), *(x.tobytes() for x in draft.inputs.values()))


def _variations(draft: Draft) -> Iterator[Variation]:
    node, data = draft.nodes[-1], {**draft.inputs, **draft.constants}
    slots = [each.name.lower() for each in schema_of(node.op_type, draft.opset).inputs]
    operands = [(place, name) for place, name in enumerate(node.input) if name in data]
    named = {slots[min(place, len(slots) - 1)]: name for place, name in operands}
    for place, name in operands:
        role = "input" if name in draft.constants else "constant"
        yield f"{role}{place}", [partial(other_role, name)]
    if not operands:
        return
    for place, name in (each for each in operands[:2] if each[1] in draft.inputs):
        for axis in range(data[name].ndim):
            ways = [partial(_emptied, name, axis, reach) for reach in range(3)]
            yield f"empty{place}-axis{axis}", ways
    first = data[operands[0][1]]
    alike = [name for _, name in operands if data[name].dtype in (first.dtype, bool)]
    for rank in (0, 1):
        yield f"rank{rank}", [partial(_in_rank, rank, alike, axes) for axes in (None, named)]
    fed = [name for name in alike if name in draft.inputs and data[name].dtype == first.dtype]
    for label, edges in _edges(first, node.op_type, draft.values[node.output[0]]).items():
        yield f"values-{label}", [partial(_with_edges, some, edges) for some in (fed, fed[:1])]
    yield from _ends_of_attributes(draft, first)
    for slot in ("starts", "ends", "steps"):
        for label, end in zip(("highest", "lowest"), WHOLE_ENDS if slot in named else ()):
            yield f"{slot}-{label}", [partial(_filled, named[slot], end)]


def _emptied(name: str, axis: int, reach: int, draft: Draft) -> None:
    """With more `reach`, the other tensors follow: along that axis, or each side of that size."""
    own = draft.inputs[name]
    for other, x in {**draft.inputs, **draft.constants}.items():
        follows: Any = [
            side == own.shape[axis] and (reach == 2 or (reach and n - x.ndim == axis - own.ndim))
            for n, side in enumerate(x.shape)
        ]
        gone: Any = [n == axis for n in range(x.ndim)] if other == name else follows
        draft.replace_data(other, x[tuple(slice(0 if each else None) for each in gone)])
    draft.reshaped = True


def _in_rank(rank: int, names: Sequence[str], inputs: dict[str, str] | None, draft: Draft) -> None:
    """With the `inputs` by name, what names an axis is set to the only one."""
    for name in names:
        x = draft.values[name]
        draft.replace_data(name, x[(0,) * (x.ndim - rank)] if x.ndim else x)
    if inputs is not None:
        given = attributes_of(draft.nodes[-1])
        for key, value in (("axis", 0), ("axes", [0]), ("perm", [0])):
            if key in given:
                draft.nodes[-1] = with_attribute(draft.nodes[-1], key, value)
        if "axes" in inputs:
            draft.replace_data(inputs["axes"], ints(*range(rank)))
    draft.reshaped = True


def _edges(x: Array, op: str, y: Any) -> dict[str, Sequence[Any]]:
    if x.dtype.kind in "iu" and x.size > _LONGEST_SHAPE:
        ends = np.iinfo(x.dtype)
        return {"lowest": (ends.min, ends.min + 1, 1), "highest": (ends.max, ends.max - 1, 1)}
    if x.dtype.kind != "f":
        return {}
    # In a sum, a huge value would drown the others.
    huge = (1e9, -1e9) * (getattr(y, "shape", None) == x.shape)
    edges: dict[str, Sequence[Any]] = {
        "plain": (0.0, -0.0, 1.0, -1.0, 0.5),
        "large": (95.0, -95.0, *huge),
    }
    return {**edges, "not-finite": (np.nan, np.inf, -np.inf, 0.0, 1.0)} if op in IEEE else edges


def _with_edges(names: Sequence[str], edges: Sequence[Any], draft: Draft) -> None:
    """The second tensor repeats each value, so that all pairs meet where there is room."""
    for place, name in enumerate(names):
        x = draft.inputs[name].copy()
        own = np.array(edges, x.dtype)
        own = np.repeat(own, len(own)) if place else np.tile(own, len(own) ** (len(names) > 1))
        x.flat[: len(own)] = own[: x.size]
        draft.inputs[name] = x


def _filled(name: str, value: int, draft: Draft) -> None:
    draft.replace_data(name, np.full_like(draft.values[name], value))
    draft.reshaped = True


def _ends_of_attributes(draft: Draft, x: Array) -> Iterator[Variation]:
    node, sides = draft.nodes[-1], list(x.shape[2:])
    given, declared = attributes_of(node), schema_of(node.op_type, draft.opset).attributes
    kernel = given.get("kernel_shape") or [2] * len(sides)
    ends: dict[str, dict[str, Any]] = {
        **{name: {"zero": 0.0, "large": 8.0} for name in FACTORS if name != "epsilon"},
        "epsilon": {"large": 8.0},
        "axis": {"lowest": -x.ndim, "highest": x.ndim - 1, "at-the-end": x.ndim},
        "kernel_shape": {"one": [1] * len(sides), "whole": sides},
        "strides": {"beyond": [side + 1 for side in sides]},
        "dilations": {"widest": [(n - 1) // max(k - 1, 1) for n, k in zip(sides, kernel)]},
        "pads": {"widest": [k - 1 for k in kernel] * 2, "beyond": kernel * 2},
    }
    # An end may have a meaning only with another switch, as padding has only if it counts.
    others: Any = [{}, *({name: 1 - given.get(name, 0)} for name in SWITCHES if name in declared)]
    for name in (name for name in ends if name in declared):
        for label, value in ends[name].items():
            yield f"{name}-{label}", [partial(_set, {name: value, **more}) for more in others]


def _set(attributes: dict[str, Any], draft: Draft) -> None:
    for name, value in attributes.items():
        draft.nodes[-1] = with_attribute(draft.nodes[-1], name, value)
    # A pool has no weights to disagree with.
    draft.reshaped = not set(attributes) <= set(FACTORS) and "Pool" not in draft.nodes[-1].op_type
