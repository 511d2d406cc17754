"""Generators of data for op cases and patterns.

Recorded goldens depend on them, so an existing generator must never change its values.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nngate.cases.expression import Data

__all__ = [
    *("booleans", "const", "distinct", "dynamic", "extremes", "given", "integers"),
    *("negative", "normal", "positive", "ties", "uniform"),
]


def normal(*shape: int, scale: float = 1.0, mean: float = 0.0, dtype: str = "float32") -> Data:
    """Normally distributed values. With an extreme `scale` or `mean`, they are for fp32 only."""
    ordinary = 0.01 <= scale <= 100 and abs(mean) <= 10 * scale
    return Data(
        ("normal", scale, mean),
        lambda random: random.normal(mean, scale, shape),
        shape,
        dtype,
        "int8" if ordinary else "fp32",
    )


def uniform(low: float, high: float, *shape: int, dtype: str = "float32") -> Data:
    ordinary = 0.01 <= max(abs(low), abs(high)) <= 1000
    return Data(
        ("uniform", low, high),
        lambda random: random.uniform(low, high, shape),
        shape,
        dtype,
        "int8" if ordinary else "fp32",
    )


def positive(*shape: int) -> Data:
    return uniform(0.5, 3, *shape)


def negative(*shape: int) -> Data:
    """Negative values, so that a stray zero from padding or initialisation is the maximum."""
    return uniform(-3, -0.5, *shape)


def ties(*shape: int, step: float = 0.5, reach: int = 6, dtype: str = "float32") -> Data:
    """Multiples of `step`, up to `reach` steps from zero. The defaults are exact in any float."""
    return Data(
        ("ties", step, reach),
        lambda random: random.randint(-reach, reach + 1, shape) * step,
        shape,
        dtype,
    )


def distinct(*shape: int) -> Data:
    """Distinct values between -4 and 4. Up to 4,096 of them stay distinct in fp16."""
    count = prod(shape)
    step = 8 / 2 ** count.bit_length()
    return Data(
        ("distinct",),
        lambda random: (random.permutation(count).reshape(shape) - count // 2) * step,
        shape,
        "float32",
    )


def integers(low: int, high: int, *shape: int, dtype: str = "int64") -> Data:
    """Random integers from `low` to `high`, both included."""
    return Data(
        ("integers", low, high),
        lambda random: random.randint(low, high + 1, shape, np.int64),
        shape,
        dtype,
    )


def booleans(*shape: int) -> Data:
    return integers(0, 1, *shape, dtype="bool")


def extremes(dtype: str, *shape: int) -> Data:
    """An integer type's limits and middle, and neighbours that float32 or float64 would merge."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    unrounded = [
        sign * (2**bits + step) for bits in (24, 53) for step in (0, 1) for sign in (1, -1)
    ]
    every = [low, low + 1, -1, 0, 1, 2, high // 2, high // 2 + 1, high - 1, high, *unrounded]
    values = np.array([value for value in every if low <= value <= high], dtype)
    return Data(
        ("extremes",),
        lambda random: random.permutation(np.resize(values, prod(shape))).reshape(shape),
        shape,
        dtype,
    )


def given(values: Any, dtype: str = "float32") -> Data:
    """Exactly these values: a number, a string, or nested lists of them."""
    array = np.array(values, object)
    sizes = [abs(value) for value in array.flat if isinstance(value, float) and value]
    ordinary = all(1e-3 <= size <= 1e4 for size in sizes)
    return Data(
        ("given", array.tolist()),
        lambda _: array,
        array.shape,
        dtype,
        "int8" if ordinary else "fp32",
    )


def const(data: Data) -> Data:
    """Make the data a constant in the model, like a weight. Other data is an input."""
    return replace(data, constant=True)


def dynamic(data: Data, *axes: int) -> Data:
    """Make the data an input whose dimensions `axes` are dynamic in the model."""
    return replace(data, open_axes=axes)
