"""Compares the values of one tensor with the expected ones."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nngate.cases.built import Range, show_shape
from nngate.cases.dtypes import numpy_type
from nngate.judge import parts
from nngate.judge.blocks import LARGEST, Index, blocks
from nngate.judge.bounds import TABLE, Bounds, step
from nngate.results import WrongOutput
from nngate.worker.values import Narrow

Array = NDArray[Any]
_HUGE = 1e300  # Figures are capped, since JSON has no infinity.
_NOISELESS_DB = 60.0  # Past int8's reach. Above it, a figure would only follow the CPU's rounding.
_ENOUGH_FOR_A_MEAN = 8
_ROUNDING_STEPS = 1.5  # One step passes, and two do not.


@dataclass(frozen=True)
class Finding:
    """The result of comparing one tensor."""

    fault: WrongOutput | None = None
    detail: str = ""
    note: str = ""
    error: float = 0.0
    share: float = 0.0  # The largest error, as a share of what is allowed there.
    figures: Mapping[str, float] = field(default_factory=dict)
    limit: str = ""  # The measured error, its limit, and where that comes from.
    lost: str = ""  # Why it is neither right nor the toolchain's fault.
    watched: bool = True  # Whether a baseline keeps its ratio of signal to noise.


@dataclass(frozen=True)
class Pair:
    """An expected tensor and the toolchain's, which have the same shape and type."""

    name: str
    want: Any
    got: Any
    quantisation: tuple[float, int] | None = None
    step: float = 0.0  # Of the quantised tensor that a float output is made from, if known.
    item: tuple[int, int] = (0, 1)  # Which part of the output's batch it is, and of how many.

    def identical(self) -> bool:
        return isinstance(self.want, np.ndarray) and all(
            np.all(self.want[index] == self.got[index]) for index in blocks(self.want.shape)
        )

    def blocks(self) -> Iterator[tuple[Index, Array, Array]]:
        for index in blocks(self.want.shape):
            yield index, self._numbers(self.want, index), self._numbers(self.got, index)

    @cached_property
    def typical(self) -> Array:
        """The expected values or, of a large tensor, a sample of them with both extremes."""
        stride = prod(self.want.shape) // LARGEST | 1
        kept: list[Any] = []
        for index in blocks(self.want.shape):
            want = self._numbers(self.want, index)
            if not index:
                return want
            finite = want[np.isfinite(want)]
            kept += [finite[::stride].copy(), [finite.min(), finite.max()] if finite.size else []]
        return np.concatenate(kept)

    def resolution(self, bounds: Bounds) -> float:
        """The size of one quantisation step."""
        values = self.typical[np.isfinite(self.typical)]
        size = step(values)
        if bounds.as_given and values.size:  # A float output need not have room for zero.
            size = max(
                float(np.ptp(values)) / 255, TABLE["fp32"].rtol * float(np.abs(values).max())
            )
        return max(size, self.step, self.quantisation[0] if self.quantisation else 0)

    def _numbers(self, tensor: Any, index: Index) -> Array:
        values = as_numbers(tensor, index)
        if self.quantisation:
            size, zero = self.quantisation
            return np.asarray((np.asarray(values, np.float64) - zero) * size)
        return values


# Judges a tensor by limits of its own, given what the flat row found.
Refine = Callable[[Pair, Finding], Finding]


def as_numbers(tensor: Any, index: Index = ()) -> Array:
    """Floats as float64, complex numbers as pairs of them, and the rest as NumPy holds it."""
    if isinstance(tensor, Narrow):
        values = tensor.codes[*index, ...].view(numpy_type(tensor.dtype))
        return np.asarray(values.astype(np.float64 if "float" in tensor.dtype else np.int64))
    values = tensor[*index, ...]
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    return np.asarray(values, np.float64 if values.dtype.kind == "f" else None)


@dataclass
class _Tally:
    """The wrong values of a tensor, counted block by block."""

    name: str
    size: int = 0
    wrong: int = 0
    nonfinite: int = 0
    worst: float = 0.0
    total: float = 0.0
    largest: float = 0.0  # Of all errors, allowed or not.
    example: str = ""

    def add(self, index: Index, want: Array, got: Array, wrong: Array, error: Array) -> None:
        self.size += want.size
        self.largest = max(self.largest, _capped(error.max()))
        if not wrong.any():
            return
        nonfinite = wrong & ~_finite(want, got) if want.dtype.kind == "f" else np.False_
        errors = np.where(wrong, error, 0)
        if not self.nonfinite and (nonfinite.any() or errors.max() > self.worst or not self.wrong):
            at = np.unravel_index(np.argmax(nonfinite if nonfinite.any() else errors), want.shape)
            place = [
                n + (index[axis].start if axis < len(index) else 0) for axis, n in enumerate(at)
            ]
            self.example = (
                f"worst at {show_shape(place)}: got {_show(got[at])}, expected {_show(want[at])}"
            )
        self.wrong += int(wrong.sum())
        self.nonfinite += int(nonfinite.sum())
        self.worst = max(self.worst, _capped(errors.max()))
        self.total = _capped(self.total + errors.sum())

    def finding(self, rule: str) -> Finding:
        if not self.wrong:
            return Finding(error=self.largest)
        fault = WrongOutput(self.name, "", self.wrong, self.nonfinite, self.worst, self.total)
        detail = f"output {self.name}, {self.wrong} of {self.size} values differ"
        return Finding(fault, detail, f"{self.example}; {rule}", self.largest)


def equal(pair: Pair) -> Finding:
    tally = _Tally(pair.name)
    for index, want, got in pair.blocks():
        if want.dtype.kind in "iu":  # In uint64, where no difference overflows or rounds to zero.
            high, low = (pick(want, got).astype(np.uint64) for pick in (np.maximum, np.minimum))
            error = np.asarray(high - low, np.float64)
        elif want.dtype.kind == "f":
            error = np.abs(_error(want, got))
        else:
            error = np.asarray(want != got, np.float64)
        tally.add(index, want, got, _differ(want, got), error)
    return tally.finding("allowed: no difference")


def marked(name: str, want: Array, got: Array, where: Array, rule: str) -> Finding:
    """The finding for values that another rule has found wrong. It always has a fault."""
    tally, wrong = _Tally(name), where & _differ(want, got)
    tally.add((), want, got, wrong | ~wrong.any(), np.abs(_error(want, got)))
    return tally.finding(rule)


def in_range(pair: Pair, rule: Range, bounds: Bounds) -> Finding:
    tally = _Tally(pair.name)
    for index, _, values in pair.blocks():
        got = values.astype(np.float64)
        low, high = (np.broadcast_to(end, pair.got.shape)[index] for end in (rule.low, rule.high))
        if rule.values == "ends":
            nearest = np.where(np.abs(got - low) <= np.abs(got - high), low, high)
        else:
            nearest = np.asarray(np.clip(np.nan_to_num(got), low, high))
        error = np.abs(_error(nearest, got))
        wrong = ~np.isfinite(got) | (error > bounds.rtol * np.abs(nearest))
        tally.add(index, nearest, got, wrong, error)
    return tally.finding("the nearest value that the specification allows")


def near(pair: Pair, bounds: Bounds) -> Finding:
    """Check that the whole tensor, and then each of its parts, is within the bounds."""
    whole = _close(pair, bounds) if bounds.snr_db is None else _clear_of_noise(pair, bounds)
    # An override with a bound for each value is final, so parts are not checked.
    if whole.fault or not whole.error or (bounds.reason and bounds.snr_db is None):
        return whole
    part = _every_part(pair, bounds)
    share = max(whole.share, part.share)
    return replace(part if part.fault else whole, share=share, figures=whole.figures)


def _close(pair: Pair, bounds: Bounds) -> Finding:
    atol, tally = bounds.absolute(pair.typical), _Tally(pair.name)
    share = excess = 0.0
    for index, want, got in pair.blocks():
        finite, error = _finite(want, got), np.abs(_error(want, got))
        size = np.abs(want, out=np.zeros(want.shape), where=finite)
        allowed = atol + bounds.rtol * size + bounds.stored_rounding(size)
        wrong = error > allowed
        if not finite.all():
            wrong = np.where(finite, wrong, _differ(want, got))
        tally.add(index, want, got, wrong, error)
        share = max(share, _capped(np.fmax.reduce(error / allowed, None, initial=0)))
        excess = max(excess, float(np.max(error - allowed))) if tally.wrong else 0.0
    if bounds.steps is not None and bounds.atol is None:
        finding = tally.finding(f"allowed: {bounds.steps:g} steps of {step(pair.typical):.3g}")
        return replace(finding, share=share, figures={"steps": _capped(share * bounds.steps)})
    rule = f"allowed: {atol:.3g} + {bounds.rtol:.0e}·|expected|"
    rule += f"; atol={1.01 * (excess + atol):.3g} would pass" * (not tally.nonfinite)
    return replace(tally.finding(rule), share=share)


def _clear_of_noise(pair: Pair, bounds: Bounds) -> Finding:
    tally, noise, sums = _Tally(pair.name), 0.0, []
    for index, want, got in pair.blocks():
        finite, error = _finite(want, got), np.abs(_error(want, got))
        tally.add(index, want, got, ~finite & _differ(want, got), error)
        noise += float(np.sum(error**2))
        if finite.any():
            values = want[finite]
            sums.append((values.size, values.mean(), values.var(), values.min(), values.max()))
    if tally.wrong or not sums:
        return tally.finding("NaN and infinity go by position")
    counts, means, variances, lows, highs = np.array(sums).T
    # An offset is no signal: with it, one constant would pass for outputs that all lie near it.
    varies = counts.sum() >= _ENOUGH_FOR_A_MEAN and highs.max() > lows.min()
    offset = np.average(means, weights=counts) if varies else 0
    ratio = np.sum(counts * (variances + (means - offset) ** 2)) / noise if noise else np.inf
    snr = float(
        np.clip(np.nan_to_num(10 * np.log10(ratio), nan=-np.inf), -_NOISELESS_DB, _NOISELESS_DB)
    )
    finding = Finding(error=tally.largest, figures={"snr_db": round(snr, 2)})
    if snr >= (bounds.snr_db or 0):
        return finding
    size = pair.resolution(bounds)
    rounded = tally.largest <= _ROUNDING_STEPS * size and noise / counts.sum() <= 1.01 * size**2
    if rounded and not bounds.reason:
        note = f"output {pair.name} hardly varies, so it is only known to be right within one step"
        return Finding(note=f"{note} of {size:.3g}", error=tally.largest)
    detail = f"output {pair.name} is {snr:.1f} dB above its noise, and needs {bounds.snr_db:g}"
    note = f"the largest error is {finding.error:.3g}"
    return replace(finding, fault=WrongOutput(pair.name), detail=detail, note=note)


def _every_part(pair: Pair, bounds: Bounds) -> Finding:
    tally, rule, ratio, share = _Tally(pair.name), "", bounds.part_ratio, 0.0
    base = bounds.absolute(pair.typical) if bounds.steps is None else pair.resolution(bounds)
    for index, want, got in pair.blocks():
        error = _error(want, got)
        signal = np.where(np.isfinite(want), want, 0)
        size = np.abs(signal)
        if bounds.steps is None:
            limits = parts.Limits.of_floats(ratio, base + bounds.rtol * size)
        else:
            limits = parts.Limits.of_steps(ratio, base, bounds.steps)
        limits = replace(limits, floor=limits.floor + bounds.stored_rounding(size))
        part = parts.worst_part(signal, error, limits)
        wrong, share = np.zeros(want.shape, bool), max(share, _capped(part.share if part else 0))
        if part and part.share > 1:
            wrong, rule = part.where & (error != 0), rule or part.describe()
        tally.add(index, want, got, wrong, np.abs(error))
    return replace(tally.finding(rule), share=share)


def _finite(want: Array, got: Array) -> Array:
    return np.asarray(np.isfinite(want) & np.isfinite(got))


def _error(want: Array, got: Array) -> Array:
    """The signed error of each value. Zero where either value is NaN or infinite."""
    return np.asarray(np.subtract(got, want, out=np.zeros(want.shape), where=_finite(want, got)))


def _differ(want: Array, got: Array) -> Array:
    both_nan = np.isnan(want) & np.isnan(got) if want.dtype.kind == "f" else np.False_
    return np.asarray((want != got) & ~both_nan)


def _capped(figure: Any) -> float:
    return min(float(figure), _HUGE)


def _show(element: Any) -> str:
    if isinstance(element, str):
        return repr(element)
    return f"{element:.7g}" if isinstance(element, float) else str(element)
