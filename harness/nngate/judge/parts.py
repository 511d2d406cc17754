"""Finds the wrong part of an output whose values, taken together, are within their limit.

A ratio for the whole output hides one wrong sample among many. A limit that grows with a value's
size hides all that varies around a large offset. So each part is also held against its own signal,
with and without the offsets. docs/tolerances.md gives the rule and its measurements.

It needs NumPy alone, since the script of a reduced model carries a copy.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Axes = tuple[int, ...]
WHOLE_PASSES = "the whole is within its limit"
_SHORTEST_ROW = 4  # Shorter rows have no offset taken out.
_DROWNED = 0.6  # From this share of a row's signal, plain noise makes the row useless.
_SAMPLED = 1 << 16  # Values from which the usual error is estimated.


@dataclass(frozen=True)
class Limits:
    ratio: float  # The error that a part may have, as a share of its signal.
    floor: Array | float  # The error that rounding gives to many values,
    peak: Array | float  # and to a single one.
    noisy: bool  # Whether a correct toolchain's noise may hide variation around an offset.

    @classmethod
    def of_floats(cls, ratio: float, allowed: Array) -> Limits:
        """The limits for floats, where `allowed` is the bound on each value."""
        return cls(ratio, allowed / 16, allowed / 3, noisy=False)

    @classmethod
    def of_steps(cls, ratio: float, step: float, steps: float) -> Limits:
        return cls(ratio, step, steps * step, noisy=True)


@dataclass(frozen=True)
class Part:
    where: Array  # Broadcasts to the output, and is true in the parts that are wrong.
    share: float  # The worst part's error, as a share of what it is allowed.
    size: int  # Of one part, in values.
    offset_axis: int | None  # The axis along which offsets were subtracted.

    def describe(self) -> str:
        what = "a single value" if self.size == 1 else f"a part of {self.size} values"
        without = f", with the offsets along axis {self.offset_axis} taken out,"
        return (
            f"{WHOLE_PASSES}, but {what}{without * (self.offset_axis is not None)} "
            f"has {self.share:.2g} times the error that its own signal allows"
        )


def worst_part(want: Array, error: Array, limits: Limits) -> Part | None:
    """The worst part, or None if none can be near its limit. The arrays must be finite."""
    if not np.any(np.abs(error) > limits.floor):
        return None
    return max(_parts(want, error, limits), key=lambda part: part.share, default=None)


def _parts(want: Array, error: Array, limits: Limits) -> Iterator[Part]:
    level = np.abs(want)
    if want.size >= _SHORTEST_ROW:
        level = np.minimum(level, np.abs(want - np.median(want)))
    yield from _judged(level, error, limits, None)
    for axis in (axis for axis, size in enumerate(want.shape) if size >= _SHORTEST_ROW):
        signal, noise = (x - x.mean(axis, keepdims=True) for x in (want, error))
        yield from _judged(signal, noise, limits, axis)


def _judged(signal: Array, noise: Array, limits: Limits, axis: int | None) -> Iterator[Part]:
    every, usual = tuple(range(signal.ndim)), _usual_error(signal, noise)
    sizes = [np.abs(x) for x in (signal, noise, limits.floor, limits.peak)]
    for axes in _families(every, axis):
        size = prod(signal.shape[n] for n in axes)
        own, found, floor, peak = (x.mean(axes, keepdims=True) if x.ndim else x for x in sizes)
        ratio, slack = limits.ratio, 0.0
        if size < signal.size:  # The noise of a sample evens out, and that of a row may not.
            slack = usual * ((0.75 if axes == every[1:] else 2) + 2.5 / sqrt(size))
        elif limits.noisy and axis is None:
            continue  # The whole has its own limit.
        elif limits.noisy and not _distorts(signal, noise):
            if axis != signal.ndim - 1:
                continue  # Samples or channels may be so alike that normal noise hides the rest.
            ratio = max(ratio, _DROWNED)
        allowed = ratio * own + slack + np.maximum(floor, peak / size)
        shares = np.asarray(np.nan_to_num(found / allowed))
        yield Part(shares > 1, float(shares.max()), size, axis)


def _families(every: Axes, axis: int | None) -> list[Axes]:
    """The axes that a part spans: a single value, a slice of any axis, the trailing axes, a row."""
    slices = (every[:n] + every[n + 1 :] for n in every)
    rows = [] if axis is None else [(axis,)]
    return sorted({(), *slices, *(every[n:] for n in every), *rows})


def _usual_error(signal: Array, noise: Array) -> float:
    """The error within which lie the values that hold nine tenths of the signal's energy.

    A fault in more than a tenth would set it, so it is at most four times that for one half.
    """
    stride = signal.size // _SAMPLED | 1
    errors, weights = np.abs(noise.ravel()[::stride]), np.square(signal.ravel()[::stride])
    order = np.argsort(errors)
    energy = np.cumsum(weights[order])
    half, most = errors[order[np.searchsorted(energy, [0.5 * energy[-1], 0.9 * energy[-1]])]]
    return float(min(most, 4 * half))


def _distorts(signal: Array, noise: Array) -> bool:
    """Whether the error follows the signal, as when that is flattened or shuffled.

    Rounding adds noise that has nothing to do with the signal.
    """
    return bool(np.sum(signal * noise) ** 2 > np.sum(signal**2) * np.sum(noise**2) / 4)
