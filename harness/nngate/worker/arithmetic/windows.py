"""Convolutions and pools, with the channels first and any number of spatial axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

import numpy as np

from nngate.worker.values import Array


@dataclass(frozen=True)
class Window:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations)]

    def same(self, sides: Sequence[int], more_after: bool = True) -> Window:
        """With the padding that gives one output for each stride."""
        totals = [
            max(0, (-(-side // stride) - 1) * stride + span - side)
            for side, stride, span in zip(sides, self.strides, self.spans)
        ]
        return self.padded_by(totals, more_after)

    def padded_by(self, totals: Sequence[int], more_after: bool) -> Window:
        befores = [(total + (not more_after)) // 2 for total in totals]
        return replace(self, pads=[(n, total - n) for n, total in zip(befores, totals)])

    def counts(self, sides: Sequence[int], ceil: bool = False) -> list[int]:
        """The output's sides. With `ceil`, a last window may overhang, if it starts on data."""
        found = []
        for side, stride, span, (before, after) in zip(sides, self.strides, self.spans, self.pads):
            count = (side + before + after - span + (stride - 1) * ceil) // stride + 1
            found.append(count - (ceil and (count - 1) * stride >= side + before))
        return found

    def places(self, counts: Sequence[int]) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
        """Each position in the kernel, and the slice of the padded tensor that it meets."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap, self.dilations, self.strides, counts)
            yield tap, (..., *(slice(n * d, n * d + (c - 1) * s + 1, s) for n, d, s, c in axes))


def convolve(x: Array, w: Array, bias: Array | None, window: Window, groups: int) -> Array:
    """`w` is [outputs, inputs of a group, ...]."""
    counts, batch = window.counts(x.shape[2:]), len(x)
    padded = np.pad(x, [(0, 0), (0, 0), *window.pads])
    kernels = w.reshape(groups, len(w) // groups, *w.shape[1:])
    total = np.zeros((batch, groups, len(w) // groups, int(np.prod(counts))), x.dtype)
    for tap, place in window.places(counts):
        met = padded[place].reshape(batch, groups, w.shape[1], total.shape[-1])
        weights = np.ascontiguousarray(kernels[(..., *tap)])
        total += weights * met if w.shape[1] == 1 else weights @ met
    return _with_bias(total.reshape(batch, len(w), *counts), bias)


def convolve_transposed(
    x: Array, w: Array, bias: Array | None, window: Window, groups: int, sides: Sequence[int]
) -> Array:
    """`w` is [inputs, outputs of a group, ...], and `sides` are the output's."""
    batch, channels, counts = len(x), w.shape[1] * groups, x.shape[2:]
    whole = [(n - 1) * s + span for n, s, span in zip(counts, window.strides, window.spans)]
    total = np.zeros((batch, channels, *whole), x.dtype)
    grouped = x.reshape(batch, groups, len(w) // groups, -1)
    kernels = w.reshape(groups, len(w) // groups, *w.shape[1:]).swapaxes(1, 2)
    for tap, place in window.places(counts):
        weights = np.ascontiguousarray(kernels[(..., *tap)])
        total[place] += (weights @ grouped).reshape(batch, channels, *counts)
    befores = [before for before, _ in window.pads]
    room = [(max(0, -b), max(0, b + side - n)) for b, side, n in zip(befores, sides, whole)]
    kept = [slice(max(0, b), max(0, b) + side) for b, side in zip(befores, sides)]
    whole_axes = [slice(None)] * 2
    return _with_bias(np.pad(total, [(0, 0), (0, 0), *room])[tuple(whole_axes + kept)], bias)


def max_pool(x: Array, window: Window, ceil: bool = False) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _pooled(np.maximum, x, window, ceil, lowest, lowest)


def average_pool(x: Array, window: Window, ceil: bool = False, count_pads: bool = False) -> Array:
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counts = _pooled(np.add, ones, window, ceil, int(count_pads), 0)
    return _pooled(np.add, x, window, ceil, 0, 0) / counts


def _pooled(join: Any, x: Array, window: Window, ceil: bool, pad: Any, overhang: Any) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), *window.pads], constant_values=pad)
    if ceil:
        beyond = [(0, stride) for stride in window.strides]
        padded = np.pad(padded, [(0, 0), (0, 0), *beyond], constant_values=overhang)
    total = None
    for _, place in window.places(window.counts(x.shape[2:], ceil)):
        total = padded[place] if total is None else join(total, padded[place])
    return total


def _with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))
