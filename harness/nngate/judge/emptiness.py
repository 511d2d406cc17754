"""Finds expected outputs that are empty, constant or not finite, and so prove little."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nngate.cases.built import Trial
from nngate.judge.blocks import blocks
from nngate.worker.values import Value

EMPTY, NOT_FINITE, CONSTANT = "is empty", "has no finite value", "is the same value everywhere"


def blank_outputs(trial: Trial) -> Iterator[tuple[str, str]]:
    """Each output that is empty, constant or not finite in every sample, and which it is."""
    for port in trial.model.outputs:
        if port.name in trial.model.random:
            continue
        found = set()
        for sample in trial.samples:
            found |= _kinds(sample.expected[port.name])
            if "" in found:
                break
        else:
            yield port.name, next(kind for kind in (CONSTANT, NOT_FINITE, EMPTY) if kind in found)


def is_meant(trial: Trial, output: str) -> bool:
    """Whether a blank output is intended: it is declared, or the inputs are edge cases."""
    (port,) = [port for port in trial.model.outputs if port.name == output]
    if 0 in (port.shape or ()) or not trial.model.inputs:
        return True
    values = (value for sample in trial.samples for value in sample.inputs.values())
    return any(map(_is_an_edge, values))


def _kinds(value: Value) -> set[str]:
    """The ways in which a value is blank. The empty string means that it is not."""
    if value is None or isinstance(value, list):
        return {EMPTY}.union(*map(_kinds, value or ()))
    if 0 in value.shape:
        return {EMPTY}
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return {""}
    first, kind = value.flat[0], NOT_FINITE
    for block in _blocks(value):
        if np.isfinite(block).any():
            if value.size == 1 or not np.all(block == first):
                return {""}
            kind = CONSTANT
    return {kind}


def _is_an_edge(value: Value) -> bool:
    if value is None or isinstance(value, list):
        return not value or any(map(_is_an_edge, value))
    floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return 0 in value.shape or (floats and not all(np.isfinite(x).all() for x in _blocks(value)))


def _blocks(tensor: Any) -> Iterator[Any]:
    return (tensor[index] for index in blocks(tensor.shape))
