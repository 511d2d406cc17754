"""Refuses a node whose result the specification leaves open. No toolchain is blamed for those."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

MOVES = {
    *("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"),
    *("Gather", "GatherND", "GatherElements", "Slice", "Split", "Concat", "Where", "Pad", "Shape"),
    *("DepthToSpace", "SpaceToDepth", "Size", "Constant", "If"),
}
# IEEE 754 says what these make of NaN and infinity.
IEEE = {
    *MOVES,
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Reciprocal", "Sqrt", "Exp", "Log", "Floor"),
    *("Ceil", "Round", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Atan", "IsNaN", "IsInf", "Cast"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"),
}
# With whole numbers, these may overflow. Each has a bound on the size of its result.
_GROWING: dict[str, Any] = {
    **dict.fromkeys(("Add", "Sub", "Sum", "Neg", "Abs", "Mean"), lambda sizes, n: sum(sizes)),
    **dict.fromkeys(("Mul", "PRelu"), lambda sizes, n: np.prod(sizes)),
    **dict.fromkeys(("MatMul", "Gemm", "Einsum"), lambda sizes, n: np.prod(sizes) * n),
    **dict.fromkeys(
        ("ReduceSum", "ReduceL1", "ReduceMean", "CumSum"), lambda sizes, n: sizes[0] * n
    ),
    **dict.fromkeys(("ReduceSumSquare", "ReduceL2"), lambda sizes, n: sizes[0] ** 2 * n),
    **dict.fromkeys(("ReduceProd", "CumProd"), lambda sizes, n: sizes[0] ** min(n, 64)),
    "Pow": lambda sizes, n: sizes[0] ** min(sizes[1], 64),
}
# These do not say how a result that is no whole number is rounded.
_ROUNDING = ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "Resize", "Erf", "Shrink")
_OVER_NOTHING = ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd")
_SUMS = (*_OVER_NOTHING, "MatMul", "Gemm", "Einsum", "ConstantOfShape", "Loop", "NonZero")
# The evaluator and the checker refuse every shape that the specification does, for these.
ANY_SHAPE = {
    *(IEEE - {"If", "Pad", "Gather", "GatherND", "GatherElements", "DepthToSpace", "SpaceToDepth"}),
    *("Relu", "Max", "Min", "Sum", "Pow", "Not", "And", "Or", "Xor", "MatMul", "Einsum", "Softmax"),
    *("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2"),
}
# From this place on, each input is one value.
_SCALARS_FROM = {
    **dict.fromkeys(("Clip", "Dropout", "CumSum", "TopK", "Trilu", "DFT"), 1),
    "Range": 0,
    "NonMaxSuppression": 2,
}
_SMALLEST, _LARGEST = 1e-18, 1e18  # Their squares are still normal numbers in float32.


class Unfit(Exception):
    """The graph is not valid, or its result is not well defined."""


def check_defined(node: Any, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> None:
    """Called before the node is run, with no `outputs`, and again after."""
    op, fed = node.op_type, [x for x in inputs if isinstance(x, np.ndarray)]
    if outputs is None:
        _check_settings(node, inputs)
        _check_inputs(node, fed)
        return
    results = [x for x in outputs if isinstance(x, np.ndarray)]
    for x in (x for x in results if x.dtype.kind == "f"):
        sizes = np.abs(x[np.isfinite(x) & (x != 0)].astype(np.float64))
        _refuse(op not in IEEE and not np.isfinite(x).all(), f"{op} gives NaN or infinity")
        _refuse(op not in MOVES and sizes.max(initial=1) > _LARGEST, f"{op} gives a huge value")
        _refuse(op in IEEE - MOVES and sizes.min(initial=1) < _SMALLEST, f"{op} gives a tiny value")
    if fed and not fed[0].size and any(x.size for x in results):
        _refuse(op not in (*MOVES, *_SUMS), f"{op} makes values of an empty tensor")
    if "Conv" in op or "Pool" in op:
        _refuse(0 in results[0].shape[2:], f"the window of {op} does not fit")
    if op in ("Cast", "CastLike") and fed[0].dtype.kind == "f" and results[0].dtype.kind in "iu":
        ends = np.iinfo(results[0].dtype)
        inside = (fed[0] >= float(ends.min)) & (fed[0] < float(ends.max))
        _refuse(not inside.all(), "a Cast is out of range")


def _check_settings(node: Any, inputs: Sequence[Any]) -> None:
    """The evaluator and some runtimes take these in any form."""
    op, attributes = node.op_type, {each.name: each for each in node.attribute}
    for x in (x for x in inputs[_SCALARS_FROM.get(op, len(inputs)) :] if x is not None):
        _refuse(x.size != 1 or x.ndim > (op not in ("Clip", "Range")), f"{op} needs scalars")
    if op == "Pad" and len(inputs) > 1:
        _refuse(any(np.size(x) != 1 for x in inputs[2:3]), "Pad needs a scalar")
        cut = -np.minimum(inputs[1], 0).reshape(2, -1).sum(0)
        _refuse(cut.any() and np.any(cut >= inputs[0].shape), "Pad takes a whole side away")
    if op == "Shrink" and "lambd" in attributes:
        _refuse(attributes["lambd"].f < 0, "the two sides of Shrink overlap")


def _check_inputs(node: Any, fed: Sequence[Any]) -> None:
    op = node.op_type
    finite = all(np.isfinite(x).all() for x in fed if x.dtype.kind == "f")
    _refuse(not finite and op not in IEEE, f"{op} is given NaN or infinity")
    if "Conv" in op or op.endswith("Normalization"):
        _refuse(not all(x.size for x in fed[1:]), f"{op} has no weights")
    if op in ("QuantizeLinear", "DequantizeLinear"):
        _refuse(np.any(fed[1] <= 0), "a scale is not above 0")
        odd = fed[1].ndim > fed[0].ndim or fed[-1].shape != fed[1].shape
        _refuse(odd, "a scale does not fit its tensor or its zero point")
    if op == "NonMaxSuppression":
        _refuse(np.unique(fed[1]).size < fed[1].size, "equal scores have no order")
        _refuse(np.any(fed[0][..., :2] == fed[0][..., 2:]), "a box has no area")
    if op == "DynamicQuantizeLinear" and fed[0].size:
        low, high = min(fed[0].min(), 0), max(fed[0].max(), 0)
        _refuse(not abs(255 * low / (low - high) % 1 - 0.5) > 1e-3, "its zero point is a tie")
    if not fed or fed[0].dtype.kind not in "iu":
        return
    _refuse(op in _ROUNDING, f"{op} rounds whole numbers")
    if op in ("Div", "Mod"):
        lowest = fed[0].dtype.kind == "i" and np.any(fed[0] == np.iinfo(fed[0].dtype).min)
        _refuse(not fed[1].all() or (lowest and np.any(fed[1] == -1)), f"{op} has no result")
    if op == "Pow":
        _refuse(fed[1].dtype.kind == "f" or np.any(fed[1] < 0), "Pow rounds whole numbers")
    if op == "Gemm":
        _refuse(any(a.type == a.FLOAT and a.f % 1 for a in node.attribute), "Gemm rounds")
    if op in _GROWING and fed[0].dtype.kind == "i":
        sizes = [np.abs(x.astype(np.float64)).max(initial=0) for x in fed]
        with np.errstate(over="ignore"):
            largest = _GROWING[op](sizes, max(x.size for x in fed))
        _refuse(largest > np.iinfo(fed[0].dtype).max, f"{op} may overflow")


def check_requantised(nodes: Sequence[Any], outputs: Sequence[str]) -> None:
    """Two pairs in a row may be rounded as one. That costs a step, which floats are not allowed."""
    past: dict[str, str] = {}  # For each tensor, the last quantisations, as in "QDQD".
    for node in nodes:
        before = [past.get(name, "") for name in node.input]
        first = before[0] if before else ""
        if node.op_type == "QuantizeLinear":
            own = ("QD" if first.endswith("QD") else "") + "Q"
        elif node.op_type == "DequantizeLinear":
            own = first + "D"
        elif any(each in ("QDQD", "float") for each in before):
            own = "float"
        else:
            own = first if node.op_type in (*MOVES, "Cast", "Dropout") else ""
        past.update(dict.fromkeys(node.output, own))
    _refuse("float" in map(past.get, outputs), "floats are computed from two pairs in a row")


def _refuse(condition: Any, why: str) -> None:
    if condition:
        raise Unfit(why)
