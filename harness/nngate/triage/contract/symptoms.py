"""Recognises the usual slips in wrong outputs."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from nngate.cases.built import Outputs, Trial


def of(trial: Trial, answers: Outputs) -> str:
    """What became of the right values, if they are there in another place. Else empty."""
    wanted: list[list[Any]] = [list(sample.expected.values()) for sample in trial.samples]
    for number, (expected, got) in enumerate(zip(wanted, answers, strict=False)):
        if len(got) != len(expected) or _all_alike(expected, got):
            continue
        for earlier in range(number):
            if _all_alike(wanted[earlier], got):
                return f"run {number + 1} gave the outputs of run {earlier + 1}"
        places = [next((n for n, y in enumerate(expected) if _alike(y, x)), None) for x in got]
        if None not in places:
            return f"the outputs are right, and come in the order {places}"
        if symptom := next(filter(None, map(_rearranged, expected, got)), ""):
            return symptom
    return ""


def _rearranged(expected: Any, got: Any) -> str:
    if not isinstance(got, np.ndarray) or got.size != expected.size or _alike(expected, got):
        return ""
    if _alike(expected, got.reshape(expected.shape)):
        return "the values are right, and only their shape is wrong"
    for axes in permutations(range(expected.ndim)):
        if _alike(expected.transpose(axes).ravel(), got.ravel()):
            return f"the values are right, with their axes in the order {list(axes)}"
    return ""


def _all_alike(expected: Sequence[Any], got: Sequence[Any]) -> bool:
    return all(map(_alike, expected, got))


def _alike(expected: Any, got: Any) -> bool:
    """Loosely, so that it holds in any precision."""
    if not isinstance(got, np.ndarray) or got.shape != expected.shape or got.dtype.kind == "O":
        return False
    exact = expected.astype(float)
    return bool(np.allclose(got.astype(float), exact, rtol=0, atol=0.03 * np.abs(exact).max()))
