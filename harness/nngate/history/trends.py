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
    values: _Values  # On the figure's scale, and without spikes.
    least: float  # The smallest move that is worth a word.
    noise: float
    spikes: int
    is_exact: bool


def moves(table: Table) -> Iterator[Move]:
    with np.errstate(all="ignore"):
        varied = np.fmax.reduce(table.figures, axis=1) > np.fmin.reduce(table.figures, axis=1)
    lines = list(filter(None, (_line(table, int(n)) for n in np.where(varied)[0])))
    noisy = [line for line in lines if not line.is_exact]
    places = sum(len(line.runs) for line in noisy) or 1
    # Spikes that happen to follow each other look like a step, so their rate sets the shortest.
    rate = min(0.5, sum(line.spikes for line in noisy) / places)
    fewest = max(_FEWEST_RUNS, math.ceil(math.log(0.1 / places) / math.log(rate)) if rate else 0)
    for line in lines:
        yield from _moves(line, 1 if line.is_exact else fewest, _CHANCE / places)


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
    if np.mean(gaps == 0) >= 0.7:
        return _Line(series, runs, raw, values, least, least / 100, 0, is_exact=True)
    # Differences of neighbours leave the steps out. For normal noise, the factor gives its size.
    noise = max(float(np.quantile(gaps, 0.6)) / 1.19, least / 100)
    usual = ndimage.median_filter(values, size=5, mode="mirror")
    spikes = np.abs(values - usual) > _SPIKE * noise
    calm = np.where(spikes, usual, values)
    return _Line(series, runs, raw, calm, least, noise, int(spikes.sum()), is_exact=False)


def _moves(line: _Line, fewest: int, chance: float) -> Iterator[Move]:
    count = len(line.values)
    if count < 2 * fewest:
        return
    search = KernelCPD(kernel="linear", min_size=fewest)
    signal = (line.values - line.values.mean()) / line.noise
    ends = [0, *search.fit(signal).predict(pen=3 * math.log(count))]
    if len(ends) == 2:
        return
    ends = _beyond_noise(line, ends, chance)
    if drift := _drift(line, ends, chance):
        yield drift
        return
    for start, cut, end in zip(ends, ends[1:], ends[2:], strict=False):
        before, after = (float(np.median(line.raw[a:b])) for a, b in ((start, cut), (cut, end)))
        yield Move(line.series, int(line.runs[cut - 1]), int(line.runs[cut]), before, after)


def _beyond_noise(line: _Line, ends: list[int], chance: float) -> list[int]:
    """Drop the weakest cut between two levels, until each is large enough and passes a t-test."""
    while len(ends) > 2:
        sizes = np.diff(ends)
        heights = np.abs(np.diff([line.values[a:b].mean() for a, b in pairwise(ends)]))
        strength = heights / line.least
        if not line.is_exact:
            freedom = len(line.values) - len(sizes)
            errors = _spread(line, _residuals(line, ends), freedom) * np.sqrt(
                1 / sizes[1:] + 1 / sizes[:-1]
            )
            strength = np.minimum(strength, heights / errors / _threshold(freedom, chance))
        if strength.min() >= 1:
            break
        del ends[int(strength.argmin()) + 1]
    return ends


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
