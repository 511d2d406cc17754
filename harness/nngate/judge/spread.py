"""Holds an output against other runs of the same graph, which show how far rounding can take it.

docs/tolerances.md derives each figure. This file needs NumPy alone, since the script of a reduced
model carries a copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Axes = tuple[int, ...]

_UNSEEN = 3  # A few runs show less than the worst that rounding can do.
_BIAS = 1 / 32  # In steps: the mean error beyond the near ties.
_NOISE = 1 / 8  # The same for its magnitude.
_SIGMAS = 5
_OFF_GRID = 1 / 16  # In steps: the mean error of the last dequantisation.
_SHORTEST_ROW = 4
_DROWNED = 1 / 2  # An error of this share of the signal is 6 dB.
_FEWEST_IN_A_PART = 8


@dataclass(frozen=True)
class Check:
    share: float  # The error, as a share of what is allowed.
    where: Array  # Broadcasts to the output, and is true in the parts that are wrong.
    words: str


@dataclass(frozen=True)
class Verdict:
    checks: Sequence[Check]  # The plainest first.
    error: Array
    limit: str
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def share(self) -> float:
        return max(check.share for check in self.checks)

    @property
    def failed(self) -> Check | None:
        return next((check for check in self.checks if check.share > 1), None)


@dataclass(frozen=True)
class Exact:
    """The limits of a quantised graph's output."""

    # The exact result; near ties all down, and all up; and other sound ways to round.
    runs: Array
    step: Array  # Of the output's own scale. Zero if the output is not quantised.
    floor: Array  # The error that float32 may have in an output that is not.

    def judge(self, _: Array, got: Array) -> Verdict:
        exact, stepped = self.runs[0], bool(np.any(self.step))
        odd = ~np.isfinite(got) | ~np.isfinite(self.runs).all(0)
        unit = self.step if stepped else np.where(self.floor > 0, self.floor, 1)
        error, moves = (np.where(odd, 0, x - exact) / unit for x in (got, self.runs))
        whole, moves = (np.rint(x) if stepped else x for x in (error, moves))
        # What each of the later runs has beyond all others shows how errors grow in this graph.
        theirs = [_beyond(moves[n], np.delete(moves, n, 0)) for n in range(3, len(moves))]
        one, peak = float(stepped or np.any(self.floor)), float(np.abs(moves).max())
        most = one * (1 + any(map(np.any, theirs))) + _UNSEEN * max(peak - stepped, 0)
        size, name = float(np.abs(whole).max()), "steps" if stepped else "times fp32's bound"
        name = name if one else "units"
        unmatched = odd & ~((got == self.runs) | (np.isnan(got) & np.isnan(self.runs))).any(0)
        sign = np.sign(np.where(odd, 0, exact - np.median(np.nan_to_num(exact))))
        checks = [
            Check(2.0 * unmatched.any(), unmatched, "NaN and infinity go by position"),
            Check(_share(size, most), np.abs(whole) > most, f"allowed: {most:.3g} {name}"),
            *self._means(_beyond(whole, moves), theirs, sign, most, name),
            *(_off_grid((error - whole) * weight, self.floor / unit) for weight in (1, sign)),
        ]
        found = f"{size:.3g} of {most:.3g} {name}, and a mean of {error.mean():+.2g}"
        figures = {"steps": size, "limit_steps": most, "mean_steps": float(abs(error.mean()))}
        return Verdict(checks, error * unit, found, figures if stepped else {})

    def _means(
        self, miss: Array, theirs: Sequence[Array], sign: Array, most: float, name: str
    ) -> Iterator[Check]:
        if not miss.any():
            return
        bias = _BIAS if np.any(self.step) else _NOISE
        # Misses that cancel are noise, and make some parts lean one way by chance.
        noise = min(np.abs(miss).mean() - abs((miss * weight).mean()) for weight in (1, sign))
        measures: list[tuple[str, float, Any]] = [
            ("mean error", bias, lambda x: x),
            ("mean error away from the middle", bias, lambda x: x * sign),
            ("mean size of the error", _NOISE, np.abs),
        ]
        for axes in _parts(miss.shape):
            count = prod(miss.shape[n] for n in axes)
            chance = most + _SIGMAS * sqrt(max(noise, 0) * count)
            for what, rate, measure in measures:
                found, *grown = (
                    np.abs(measure(x).sum(axes, keepdims=True)) for x in (miss, *theirs)
                )
                allowed = chance + rate * count + _UNSEEN * max(map(np.max, grown), default=0)
                words = (
                    f"beyond what near ties explain, {_part(miss.shape, axes)} has a {what} of "
                    f"{found.max() / count:.2g} {name}; allowed: {allowed / count:.2g}"
                )
                yield Check(float(found.max() / allowed), (found > allowed) & (miss != 0), words)


@dataclass(frozen=True)
class Control:
    """The limits of a float graph's output, in a lower precision."""

    runs: Array  # Of the control, each with another draw of the rounding noise.
    margin: Array  # How many times the control's error a toolchain may have.
    weight: Array  # Errors are divided by this. In a float type, it grows with the value.
    grain: Array  # An error, so divided, that is always allowed.

    def judge(self, want: Array, got: Array) -> Verdict:
        error, noise = self._errors(want, got), self._errors(want, self.runs)
        unmatched = _misplaced(want, got)
        margin, grain = float(self.margin), float(self.grain)
        allowed = max(margin * _widening(noise) * _rms(noise, error.ndim).max(), grain)
        peak = max(2 * margin * _widening(noise) * float(np.abs(noise).max()), 1.5 * grain)
        signal = _rms(self._signal(want, None))
        figures = {
            name: _decibels(signal, size)
            for name, size in (("control", _rms(noise)), ("limit", allowed), ("own", _rms(error)))
        }
        limit = f"{figures['own']:.1f} dB, and needs {figures['limit']:.1f}"
        limit += f" as the control has {figures['control']:.1f}"
        size = float(np.abs(error).max())
        checks = [
            Check(2.0 * unmatched.any(), unmatched, "NaN and infinity go by position"),
            Check(_share(_rms(error), allowed), np.array(True), f"it has {limit}"),
            Check(size / peak, np.abs(error) > peak, _too_large("a single value", size / peak)),
            *self._by_part(error, noise),
        ]
        metrics = {f"{name}_snr_db": figures[name] for name in ("control", "limit")}
        return Verdict(checks, error * self.weight, limit, metrics)

    def drowns(self, want: Array, runs: Array) -> bool:
        """Whether these runs lose the signal: that of the whole, or that within each row."""
        noise = self._errors(want, runs)
        rows = want.ndim > 1 and want.shape[-1] >= _SHORTEST_ROW
        return bool(_misplaced(want, runs).any()) or any(
            _rms(each) > max(_DROWNED * _rms(self._signal(want, axis)), 1.01 * self.grain)
            for axis, each in [(None, noise), *([(-1, _centred(noise, -1))] if rows else [])]
        )

    def _by_part(self, error: Array, noise: Array) -> Iterator[Check]:
        """Each slice, as it is and without the offsets along the last axis."""
        views = [("", error, noise)]
        if error.ndim and error.shape[-1] >= _SHORTEST_ROW:
            views.append((" without its rows' offsets", _centred(error, -1), _centred(noise, -1)))
        for note, own, theirs in views:
            for axes in _parts(own.shape):
                count = prod(own.shape[n] for n in axes)
                if count < _FEWEST_IN_A_PART or (count == own.size and not note):
                    continue
                found = np.sqrt(np.mean(own**2, axes, keepdims=True))
                worst = sqrt(np.mean(theirs**2, tuple(n + 1 for n in axes)).max())
                allowed = max(1.5 * self.margin * _widening(theirs, count) * worst, self.grain)
                share = float(found.max() / allowed)
                yield Check(
                    share, found > allowed, _too_large(_part(own.shape, axes) + note, share)
                )

    def _errors(self, want: Array, got: Array) -> Array:
        return np.where(np.isfinite(want) & np.isfinite(got), got - want, 0) / self.weight

    def _signal(self, want: Array, axis: int | None) -> Array:
        """An offset is no signal, unless it is all that there is."""
        values = np.where(np.isfinite(want), want, 0)
        varies = values.size >= _FEWEST_IN_A_PART and np.ptp(values, axis).any()
        return (_centred(values, axis) if varies else values) / self.weight


def _beyond(error: Array, runs: Array) -> Array:
    return np.asarray(error - np.clip(error, runs.min(0), runs.max(0)))


def _off_grid(residue: Array, floor: Array) -> Check:
    allowed = max(_OFF_GRID, float(np.mean(floor))) * residue.size + _SIGMAS * sqrt(
        np.sum(residue**2)
    )
    words = f"its values lie between the output's steps, by {abs(residue.mean()):.2g} in the mean"
    return Check(float(abs(residue.sum()) / allowed), residue != 0, words)


def _parts(shape: Sequence[int]) -> list[Axes]:
    """The axes that a part spans: all, all but one, or the last ones."""
    every = tuple(n for n, side in enumerate(shape) if side > 1)
    slices = (every[:n] + every[n + 1 :] for n in range(len(every)))
    return list(dict.fromkeys([every, *filter(None, [*slices, every[-2:], every[-1:]])]))


def _part(shape: Sequence[int], axes: Axes) -> str:
    count = prod(shape[n] for n in axes)
    return "the whole" if count == prod(shape) else f"a part of {count} values"


def _too_large(what: str, share: float) -> str:
    return f"{what} has {share:.2g} times the error that the control allows"


def _widening(noise: Array, count: int | None = None) -> float:
    """The size of noise is unsure where a few values hold most of it."""
    squares = np.square(noise / (np.abs(noise).max() or 1))
    counted = np.sum(squares) ** 2 / (np.sum(squares**2) or 1) / len(noise)
    return 1 + 3 / sqrt(max(1, min(counted, count or counted)))


def _misplaced(want: Array, got: Array) -> Array:
    odd = ~np.isfinite(want) | ~np.isfinite(got)
    return np.asarray(odd & (want != got) & ~(np.isnan(want) & np.isnan(got)))


def _centred(x: Array, axis: int | None) -> Array:
    return np.asarray(x - x.mean(axis, keepdims=True))


def _rms(x: Array, last_axes: int | None = None) -> Any:
    return np.sqrt(np.mean(x**2, None if last_axes is None else tuple(range(-last_axes, 0))))


def _share(found: float, allowed: float) -> float:
    return float(found / allowed) if allowed else 2.0 * bool(found)


def _decibels(signal: float, noise: float) -> float:
    return round(float(np.clip(20 * np.log10((signal + 1e-300) / (noise + 1e-300)), -150, 150)), 2)
