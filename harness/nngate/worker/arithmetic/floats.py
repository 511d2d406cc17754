"""Rounds to float16 and bfloat16. Values of these types are held in wider ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from nngate.worker.values import Array

HALVES = ("float16", "bfloat16")


def widened(value: Any) -> Any:
    half = isinstance(value, np.ndarray) and value.itemsize == 2 and value.dtype.name in HALVES
    return value.astype(np.float32) if half else value


def rounded(x: Array, half: str, shift: float = 1.0) -> Array:
    """`x` rounded to a half type.

    A `shift` between 0.5 and 1 moves the grid, which gives another draw of the same noise. Values
    that the type holds exactly stay as they are, and so does what overflows.
    """
    nearest = _nearest(x, half)
    if shift == 1:
        return nearest
    moved = _nearest(x * x.dtype.type(shift), half) / x.dtype.type(shift)
    return np.asarray(np.where((nearest == x) | ~np.isfinite(nearest), nearest, moved))


def _nearest(x: Array, half: str) -> Array:
    if half == "float16":
        return np.asarray(x.astype(np.float16), x.dtype)
    mantissa, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(mantissa * 256) / 256, exponent), x.dtype)
