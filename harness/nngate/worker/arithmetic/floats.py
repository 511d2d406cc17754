"""Rounds to float16 and bfloat16. Values of these types are held in wider ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from nngate.worker.values import Array

HALVES = ("float16", "bfloat16")
_LARGEST_SCALE = 1000.0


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


def scale(expected: Array) -> float:
    """The size of an output's values, which sets the error allowed to those near zero.

    A fixed allowance would pass anything where all values are tiny, and fail honest rounding
    where all are large. The median of distinct magnitudes is not moved by a mask of -1e9.
    """
    sizes = expected[np.isfinite(expected)]
    peak = float(np.abs(sizes, out=sizes).max(initial=0))
    if peak <= 1:
        return peak or 1e-2
    sizes.sort()  # np.unique would import numpy.ma, for every run.
    distinct = sizes[np.concatenate([[sizes[0] > 0], sizes[1:] != sizes[:-1]])]
    return float(np.clip(distinct[(distinct.size - 1) // 2], 1, _LARGEST_SCALE))
