"""Finds the steps and the drifts of a figure that are beyond its noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from ruptures import KernelCPD
from scipy import ndimage, special

from nngate.history.table import LATENCY, Table

_Values = NDArray[np.float64]
_CHANCE = 0.005  # That noise gives one finding or more in a whole history.
_SPIKE = 4  # Standard deviations from the running median.
_SLACK = 0.8  # A running median follows the values a little, so they seem to stray less.
_FEWEST_RUNS = 3  # On each side of a step, unless the figure repeats exactly.
_ERROR_FLOOR = 1e-5  # Below it, an error is fp32's rounding.


@dataclass(frozen=True)
class Move:
    """A step at one run, or a drift from one run to another."""

    series: int
    before_run: int
    run: int
    before: float
    after: float
    is_drift: bool = False


@dataclass(frozen=True)
class _Line:
    series: int
    runs: NDArray[np.intp]
    raw: _Values
    scaled: _Values
    values: _Values  # Scaled, and without spikes.
    least: float  # The smallest move that is worth a word.
    noise: float
    strays: _Values  # Each value's distance from the running median, in units of noise. Sorted.
    is_exact: bool


@dataclass(frozen=True)
class _Luck:
    """What noise can do in this history."""

    chance: float  # The most that is allowed for one run of one figure.
    strays: _Values  # Those of all the figures.


def moves(table: Table) -> Iterator[Move]:
    with np.errstate(all="ignore"):
        varied = np.fmax.reduce(table.figures, axis=1) > np.fmin.reduce(table.figures, axis=1)
    lines = list(filter(None, (_line(table, int(n)) for n in np.where(varied)[0])))
    strays = np.sort(np.concatenate([[0.0], *(line.strays for line in lines)]))
    luck = _Luck(_CHANCE / len(strays), strays)
    for line in lines:
        yield from _moves(line, luck)


def _scaled(metric: str, values: _Values) -> tuple[_Values, float]:
    """The values on a scale on which noise is even, and the least move on it."""
    if metric == LATENCY:
        return np.log(np.maximum(values, 1e-9)), math.log(1.03)
    if metric.endswith("_db"):
        return values, 0.5
    if metric == "max_abs_error":
        return np.log(np.abs(values) + _ERROR_FLOOR), math.log(1.5)
    if metric in ("tolerance_used", "steps", "mean_steps"):
        return values, 0.1
    return values, 0.005 * float(np.median(np.abs(values))) or 1e-9


def _line(table: Table, series: int) -> _Line | None:
    runs = np.where(np.isfinite(table.figures[series]))[0]
    if len(runs) < 3:
        return None
    raw = table.figures[series, runs]
    values, least = _scaled(table.series[series].metric, raw)
    if np.ptp(values) < least:
        return None
    gaps = np.abs(np.diff(values))
    if table.series[series].metric != LATENCY and np.mean(gaps == 0) >= 0.7:
        return _Line(series, runs, raw, values, values, least, least / 100, np.empty(0), True)
    # Differences of neighbours leave the steps out. For normal noise, this gives its deviation.
    noise = max(float(np.sort(gaps)[int(0.6 * len(gaps))]) / 1.19, least / 3)
    usual = ndimage.median_filter(values, size=9, mode="mirror")
    strays = np.abs(values - usual) / noise
    calm = np.where(strays > _SPIKE, usual, values)
    return _Line(series, runs, raw, values, calm, least, noise, np.sort(strays), False)


def _moves(line: _Line, luck: _Luck) -> Iterator[Move]:
    count, fewest = len(line.values), 1 if line.is_exact else _FEWEST_RUNS
    if count < 2 * fewest:
        return
    search = KernelCPD(kernel="linear", min_size=fewest)
    signal = (line.values - line.values.mean()) / line.noise
    ends = [0, *search.fit(signal).predict(pen=3 * math.log(count))]
    if len(ends) == 2:
        return
    while len(ends) > 2 and (strengths := _strengths(line, ends, luck)).min() < 1:
        del ends[int(strengths.argmin()) + 1]
    if drift := _drift(line, ends, luck.chance):
        yield drift
        return
    for start, cut, end in zip(ends, ends[1:], ends[2:], strict=False):
        before, after = (float(np.median(line.raw[a:b])) for a, b in ((start, cut), (cut, end)))
        yield Move(line.series, int(line.runs[cut - 1]), int(line.runs[cut]), before, after)


def _strengths(line: _Line, ends: list[int], luck: _Luck) -> _Values:
    """For each cut, 1 or more if it is large enough, passes a t-test, and is no row of spikes."""
    levels = [line.scaled[a:b] for a, b in pairwise(ends)]
    large = np.abs(np.diff([np.median(level) for level in levels])) / line.least
    if line.is_exact:
        return np.asarray(large)
    sizes, freedom = np.diff(ends), len(line.values) - len(levels)
    heights = np.abs(np.diff([line.values[a:b].mean() for a, b in pairwise(ends)]))
    errors = _spread(line, _residuals(line, ends), freedom) * np.sqrt(
        1 / sizes[1:] + 1 / sizes[:-1]
    )
    lasting = [_by_spikes(line, a, b, luck) / math.log(luck.chance) for a, b in pairwise(levels)]
    clear = heights / errors / _threshold(freedom, luck.chance)
    return np.asarray(np.minimum(np.minimum(large, clear), lasting))


def _by_spikes(line: _Line, first: _Values, second: _Values, luck: _Luck) -> float:
    """The logarithm of the chance that the shorter level is only values that strayed together.

    Times have long tails, so the chance of each value is taken from the history itself.
    """
    short, long = sorted((first, second), key=len)
    away = (short - np.median(long)) / line.noise
    away = np.sort(away * np.sign(np.median(away)))[::-1] * _SLACK
    seen = [1 - np.searchsorted(each, away) / len(each) for each in (luck.strays, line.strays)]
    each = np.max([*seen, special.ndtr(-away)], axis=0)
    # That so many of the values are at least so far away, for each count.
    chances = special.bdtrc(np.arange(len(short)), len(short), each)
    return math.log(max(float(chances.min()), 1e-300))


def _drift(line: _Line, ends: list[int], chance: float) -> Move | None:
    """A straight line, if it is beyond the noise and fits better than the steps do."""
    count, times = len(line.values), np.arange(len(line.values)) - (len(line.values) - 1) / 2
    slope = float(times @ line.values / (times @ times))
    left = line.values - line.values.mean() - slope * times
    error = _spread(line, left, count - 2) / math.sqrt(times @ times)
    clear = abs(slope) * (count - 1) >= line.least and abs(slope) / error > _threshold(
        count - 2, chance
    )
    of_steps = _residuals(line, ends)
    price = 3 * math.log(count) * line.noise**2 * max(0, len(ends) - 3)
    if line.is_exact or not clear or left @ left >= of_steps @ of_steps + price:
        return None
    few = max(2, count // 10)
    before, after = float(np.median(line.raw[:few])), float(np.median(line.raw[-few:]))
    return Move(line.series, int(line.runs[0]), int(line.runs[-1]), before, after, is_drift=True)


def _residuals(line: _Line, ends: list[int]) -> _Values:
    return np.concatenate([line.values[a:b] - line.values[a:b].mean() for a, b in pairwise(ends)])


def _spread(line: _Line, residuals: _Values, freedom: int) -> float:
    """The noise of a mean over many runs. It is larger where slow runs follow each other."""
    energy = float(residuals @ residuals)
    lagged = min(0.9, max(0.0, float(residuals[1:] @ residuals[:-1]) / energy)) if energy else 0.0
    return max(math.sqrt(energy / freedom), line.noise) * math.sqrt((1 + lagged) / (1 - lagged))


def _threshold(freedom: int, chance: float) -> float:
    return -float(special.stdtrit(freedom, chance / 2))
