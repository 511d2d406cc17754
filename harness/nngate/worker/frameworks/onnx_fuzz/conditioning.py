"""Finds the precisions in which rounding leaves a graph's outputs as they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from nngate.worker.arithmetic.floats import scale
from nngate.worker.frameworks.onnx_fuzz.defined import MOVES
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, evaluate, reads

# For each precision: how much each computed tensor is disturbed, and how far an output may then
# move. That is a part of what a toolchain is allowed.
_LEVELS = {"fp32": (5e-7, 3e-5), "fp16": (1e-3, 1e-2)}
_LARGEST_HALF = 6e4
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "STFT")  # They sum such terms.
# These only pick values, or are exact.
_EXACT = {
    *MOVES,
    *("Relu", "Clip", "Max", "Min", "Abs", "Neg", "Floor", "Ceil", "Round", "Sign", "MaxPool"),
    *("ReduceMax", "ReduceMin", "TopK", "Dropout", "Cast", "DequantizeLinear"),
}


def precisions(draft: Draft, values: dict[str, Any]) -> list[str]:
    """Empty if the graph is ill-conditioned even in fp32."""
    found = []
    for precision, (noise, allowed) in _LEVELS.items():
        try:
            runs = [_disturbed(draft, values, noise, precision != "fp32", sign) for sign in (1, -1)]
            steady = all(_near(values[n], run[n], allowed) for run in runs for n in draft.outputs)
        except Exception:  # A disturbed size or index may be no valid one.
            steady = False
        if not steady:
            break
        found.append(precision)
    return found


def _disturbed(draft: Draft, own: dict[str, Any], noise: float, half: bool, sign: int) -> Any:
    random = np.random.RandomState(0)

    def shaken(x: Any, floor: float) -> Any:
        if not _is_float(x):
            return x
        if half and np.abs(x[np.isfinite(x)]).max(initial=0) > _LARGEST_HALF:
            raise OverflowError
        size = np.where(np.isfinite(x), np.abs(x) + floor, 0)
        moved = x + sign * noise * size * random.choice((-1, 1), x.shape)
        if sign < 0:  # What is lost in the noise may come out as a zero, of either sign.
            moved = np.where(np.abs(x) <= noise * floor, -x * 0, moved)
        return np.asarray(moved, x.dtype)

    values = {name: own[name] for name in (*draft.inputs, *draft.constants)}
    if half:
        rounds = (n for n, x in values.items() if _is_float(x) and np.any(x != x.astype("f2")))
        values.update({name: shaken(values[name], 0) for name in list(rounds)})
    for node in draft.nodes:
        fed = {name: values[name] for name in reads(node)}
        same = all(x is own[name] for name, x in fed.items())
        outputs = [own.get(n) for n in node.output] if same else evaluate(node, fed, draft.opset)
        if node.op_type not in _EXACT:
            # A sum that cancels keeps the error of its terms.
            floor = _typical_term(node.op_type, list(fed.values()))
            outputs = [shaken(x, floor) for x in outputs]
        values.update(zip(node.output, outputs))
    return values


def _typical_term(op: str, tensors: list[Any]) -> float:
    if op in ("Mul", "Div", "Reciprocal"):
        return 0.0
    sizes = (np.abs(x[np.isfinite(x)]) for x in tensors if _is_float(x))
    means = [float(each.mean()) for each in sizes if each.size] or [0.0]
    return max(min(means), float(np.prod(means[:2])) * (op in _PRODUCTS))


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _near(want: Any, got: Any, allowed: float) -> bool:
    if isinstance(want, list):
        return len(want) == len(got) and all(_near(*pair, allowed) for pair in zip(want, got))
    if not _is_float(want) or want.shape != got.shape:
        return bool(np.array_equal(want, got))
    return bool(np.allclose(got, want, allowed, allowed * scale(want.ravel()), equal_nan=True))
