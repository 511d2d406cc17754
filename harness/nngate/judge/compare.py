"""Holds a toolchain's outputs against the expected ones: count, shape, type, then each value."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nngate.cases.built import Range, Tensors, Trial, show_shape
from nngate.cases.dtypes import numpy_type
from nngate.errors import one_line
from nngate.judge.bounds import Bounds, step
from nngate.results import Outcome, Signature, Stage, Status, WrongOutput
from nngate.worker.values import Narrow, Value, type_name

Array = NDArray[Any]
Judge = Callable[[Sequence[Value], Bounds], Outcome]
_HUGE = 1e300  # Figures are capped, since JSON has no infinity.
_NOISELESS_DB = 60.0  # Past int8's reach. Above it, a figure would only follow the CPU's rounding.
_ENOUGH_FOR_A_MEAN = 8


@dataclass(frozen=True)
class _Finding:
    """What was found in one tensor."""

    fault: WrongOutput | None = None
    detail: str = ""
    note: str = ""
    error: float = 0.0
    share: float = 0.0  # The largest error, as a share of what is allowed there.
    figures: Mapping[str, float] = field(default_factory=dict)


def compare_trial(trial: Trial, actual: Sequence[Value], bounds: Bounds) -> Outcome:
    expected, random, found = {}, {}, list(actual)
    for n, (name, port, want) in enumerate(trial.expected):
        expected[name], random[name] = want, trial.model.random.get(port.name)
        got = found[n] if n < len(found) else None
        # Such integers stand for real numbers, and kernels may round them differently.
        if port.quantisation and isinstance(want, np.ndarray) and type_name(got) == port.dtype:
            size, zero = port.quantisation
            expected[name], found[n] = (
                np.asarray((np.asarray(x, np.float64) - zero) * size) for x in (want, got)
            )
    return compare(expected, found, bounds, random)


def compare(
    expected: Tensors,
    actual: Sequence[Value],
    bounds: Bounds,
    random: Mapping[str, Range | None] | None = None,
) -> Outcome:
    if len(actual) != len(expected):
        detail = f"{len(actual)} outputs, expected {len(expected)}"
        findings = [_Finding(WrongOutput("*", f"{len(actual)} outputs"), detail)]
    else:
        with np.errstate(all="ignore"):
            findings = [
                finding
                for (name, want), got in zip(expected.items(), actual, strict=True)
                for finding in _value(name, want, got, bounds, (random or {}).get(name))
            ]
    faulty = [finding for finding in findings if finding.fault]
    faults = tuple(finding.fault for finding in findings if finding.fault)
    notes = [f"tolerance overridden: {bounds.reason}"] if bounds.reason else []
    metrics = {
        "max_abs_error": max((finding.error for finding in findings), default=0.0),
        "tolerance_used": max((finding.share for finding in findings), default=0.0),
        "wrong_values": float(sum(fault.wrong for fault in faults)),
    }
    for figure, worst in (("snr_db", min), ("steps", max)):
        if values := [finding.figures[figure] for finding in findings if figure in finding.figures]:
            metrics[figure] = worst(values)
    signature = Signature(outputs=faults, snr_db=metrics.get("snr_db"))
    if not faulty:
        return Outcome(Status.PASS, signature=signature, metrics=metrics, notes=tuple(notes))
    more = f" (and {len(faulty) - 1} more)" if len(faulty) > 1 else ""
    return Outcome(
        Status.MISMATCH,
        Stage.COMPARE,
        one_line(faulty[0].detail + more),
        signature=signature,
        metrics={} if any(fault.got for fault in faults) else metrics,
        notes=tuple(filter(None, [one_line(faulty[0].note), *notes])),
    )


def _value(
    name: str, want: Any, got: Any, bounds: Bounds, rule: Range | None
) -> Iterator[_Finding]:
    for found, wanted in zip(_form(got), _form(want), strict=False):
        if found != wanted:
            yield _Finding(
                WrongOutput(name, found), f"output {name} has {found}, expected {wanted}"
            )
            return
    if isinstance(want, list):
        for n, pair in enumerate(zip(want, got, strict=True)):
            yield from _value(f"{name}[{n}]", *pair, bounds, None)
    elif want is None or 0 in want.shape:
        return
    elif rule:
        yield _in_range(name, _numbers(got).astype(np.float64), rule, bounds)
    elif bounds.steps is None and isinstance(want, np.ndarray) and (want == got).all():
        yield _Finding()  # The commonest answer to a small case, found the quickest.
    elif type_name(want).startswith(("float16", "bfloat16", "float32", "float64", "complex")):
        judge = _close if bounds.snr_db is None else _clear_of_noise
        yield judge(name, _numbers(want), _numbers(got), bounds)
    else:  # Floats of 8 bits or fewer are codes, like integers: one step is a large error.
        yield _equal(name, _numbers(want), _numbers(got))


def _form(value: Value) -> tuple[str, ...]:
    if value is None:
        return ("no value",)
    if isinstance(value, list):
        return (f"a sequence of {len(value)}",)
    return f"shape {show_shape(value.shape)}", f"type {type_name(value)}"


def _numbers(tensor: Any) -> Array:
    """Floats as float64, complex numbers as pairs of them, and the rest as NumPy holds it."""
    if isinstance(tensor, Narrow):
        values = tensor.codes.view(numpy_type(tensor.dtype))
        return np.asarray(values.astype(np.float64 if "float" in tensor.dtype else np.int64))
    if tensor.dtype.kind == "c":
        tensor = np.stack([tensor.real, tensor.imag], axis=-1)
    return np.asarray(tensor, np.float64 if tensor.dtype.kind == "f" else None)


def _close(name: str, want: Array, got: Array, bounds: Bounds) -> _Finding:
    atol = bounds.absolute(want)
    finite = np.isfinite(want) & np.isfinite(got)
    # In place, since fresh memory for a large output costs more than the arithmetic.
    error = np.subtract(got, want, out=np.zeros(want.shape), where=finite)
    np.abs(error, out=error)
    allowed = np.abs(want, out=np.zeros(want.shape), where=finite)
    allowed *= bounds.rtol
    allowed += atol
    wrong = (
        error > allowed if finite.all() else np.where(finite, error > allowed, _differ(want, got))
    )
    rule = f"allowed: {atol:.3g} + {bounds.rtol:.0e}·|expected|"
    if wrong.any() and finite[wrong].all():
        rule += f"; atol={1.01 * float((error - allowed).max() + atol):.3g} would pass"
    share = _capped(np.fmax.reduce(np.divide(error, allowed, out=allowed), None, initial=0))
    if bounds.steps is None or bounds.atol is not None:
        return _tally(name, want, got, wrong, error, rule, share)
    finding = _tally(
        name, want, got, wrong, error, f"allowed: {bounds.steps:g} steps of {step(want):.3g}", share
    )
    return replace(finding, figures={"steps": _capped(share * bounds.steps)})


def _clear_of_noise(name: str, want: Array, got: Array, bounds: Bounds) -> _Finding:
    finite = np.isfinite(want) & np.isfinite(got)
    misplaced = ~finite & _differ(want, got)
    if misplaced.any() or not finite.any():
        return _tally(
            name, want, got, misplaced, np.zeros(want.shape), "NaN and infinity go by position"
        )
    signal, error = want[finite], np.abs(got - want)[finite]
    # An offset is no signal: with it, one constant would pass for outputs that all lie near it.
    if signal.size >= _ENOUGH_FOR_A_MEAN and np.ptp(signal):
        signal = signal - signal.mean()
    ratio = np.sum(signal**2) / np.sum(error**2) if error.any() else np.inf
    snr = float(
        np.clip(np.nan_to_num(10 * np.log10(ratio), nan=-np.inf), -_NOISELESS_DB, _NOISELESS_DB)
    )
    finding = _Finding(error=_capped(error.max()), figures={"snr_db": round(snr, 2)})
    if snr >= (bounds.snr_db or 0):
        return finding
    detail = f"output {name} is {snr:.1f} dB above its noise, and needs {bounds.snr_db:g}"
    note = f"the largest error is {finding.error:.3g}"
    return replace(finding, fault=WrongOutput(name), detail=detail, note=note)


def _equal(name: str, want: Array, got: Array) -> _Finding:
    if want.dtype.kind in "iu":  # In uint64, where no difference overflows or rounds to zero.
        high, low = (pick(want, got).astype(np.uint64) for pick in (np.maximum, np.minimum))
        error = np.asarray(high - low, np.float64)
    elif want.dtype.kind == "f":
        error = np.where(np.isfinite(want) & np.isfinite(got), np.abs(got - want), 0)
    else:
        error = np.asarray(want != got, np.float64)
    return _tally(name, want, got, _differ(want, got), error, "allowed: no difference")


def _in_range(name: str, got: Array, rule: Range, bounds: Bounds) -> _Finding:
    if rule.values == "ends":
        nearest = np.where(np.abs(got - rule.low) <= np.abs(got - rule.high), rule.low, rule.high)
    else:
        nearest = np.clip(np.nan_to_num(got), rule.low, rule.high)
    error = np.where(np.isfinite(got), np.abs(got - nearest), 0)
    wrong = ~np.isfinite(got) | (error > bounds.rtol * np.abs(nearest))
    return _tally(
        name,
        np.asarray(nearest),
        got,
        wrong,
        error,
        "the nearest value that the specification allows",
    )


def _differ(want: Array, got: Array) -> Array:
    both_nan = np.isnan(want) & np.isnan(got) if want.dtype.kind == "f" else np.False_
    return np.asarray((want != got) & ~both_nan)


def _tally(
    name: str, want: Array, got: Array, wrong: Array, error: Array, rule: str, share: float = 0.0
) -> _Finding:
    if not wrong.any():
        return _Finding(error=_capped(error.max()), share=share)
    nonfinite = (
        wrong & ~(np.isfinite(want) & np.isfinite(got)) if want.dtype.kind == "f" else np.False_
    )
    errors = np.where(wrong, error, 0)
    at = np.unravel_index(np.argmax(nonfinite if nonfinite.any() else errors), want.shape)
    fault = WrongOutput(
        name,
        "",
        int(wrong.sum()),
        int(nonfinite.sum()),
        _capped(errors.max()),
        _capped(errors.sum()),
    )
    detail = f"output {name}, {fault.wrong} of {want.size} values differ"
    note = f"worst at {show_shape(at)}: got {_show(got[at])}, expected {_show(want[at])}; {rule}"
    return _Finding(fault, detail, note, _capped(error.max()), share)


def _capped(figure: Any) -> float:
    return min(float(figure), _HUGE)


def _show(element: Any) -> str:
    if isinstance(element, str):
        return repr(element)
    return f"{element:.7g}" if isinstance(element, float) else str(element)
