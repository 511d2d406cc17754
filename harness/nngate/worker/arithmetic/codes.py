"""Converts between real numbers and the integer codes of a quantised tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nngate.worker.values import Array

_TIE = 2.0**30  # float64 errs by far less than 2^-30 step, so a value that near a tie is one.


@dataclass(frozen=True)
class Unrounded:
    """A tensor in steps of its scale, which waits to be rounded to codes."""

    steps: Array
    scale: Array
    zero: Array
    dtype: Any
    slack: Any = 0.0  # In steps: the error of fixed-point code that the format's kernels have.

    def codes(self, whole_steps: Array) -> Array:
        clipped = np.clip(
            np.nan_to_num(whole_steps) + self.zero, *limits(np.dtype(self.dtype).name)
        )
        return np.asarray(clipped).astype(np.int64).astype(self.dtype)


def limits(dtype: str) -> tuple[int, int]:
    """The lowest and the highest code of a type such as int4 or uint16."""
    count = 2 ** int(dtype.rpartition("int")[2])
    return (0, count - 1) if dtype.startswith("u") else (-count // 2, count // 2 - 1)


def spread(parameter: Any, shape: tuple[int, ...], axis: int, block: int = 0) -> Array:
    """A scale or a zero point in float64, in a form that broadcasts to `shape`."""
    values = np.asarray(0 if parameter is None else parameter).astype(np.float64)
    if values.size == 1:
        return values.reshape(())
    if block:
        return np.take(values, np.arange(shape[axis]) // block, axis)
    return (
        values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
        if values.ndim == 1
        else values
    )


def dequantise(x: Array, scale: Any, zero: Any = None, axis: int = 1, block: int = 0) -> Array:
    """Exact: a code of 16 bits times a scale of 24 fits in float64."""
    scale, zero = (spread(each, x.shape, axis, block) for each in (scale, zero))
    return np.asarray((x.astype(np.float64) - zero) * scale)


def quantise(
    x: Array, scale: Any, zero: Any, dtype: Any, axis: int = 1, block: int = 0
) -> Unrounded:
    scale, zero = (spread(each, x.shape, axis, block) for each in (scale, zero))
    # A float32 tensor is divided in float32, as the formats specify.
    steps = (x / scale.astype(x.dtype) if x.dtype == np.float32 else x / scale).astype(np.float64)
    return Unrounded(np.rint(steps * _TIE) / _TIE, scale, zero, dtype)
