"""Compares a toolchain's outputs with the expected ones: count, shape, type, then values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from nngate.cases.built import Outputs, Range, Tensors, Trial, show_shape
from nngate.errors import one_line
from nngate.judge import numbers
from nngate.judge.bounds import Bounds
from nngate.judge.numbers import Finding, Pair, Refine
from nngate.results import FLAT_ROW, Outcome, Signature, Stage, Status, WrongOutput
from nngate.worker.values import Value, type_name

Judge = Callable[[Outputs, Bounds], Outcome]
_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex")


@dataclass(frozen=True)
class _Rule:
    """How one output is judged."""

    bounds: Bounds
    random: Range | None = None
    quantisation: tuple[float, int] | None = None
    step: float = 0.0
    refine: Refine | None = None
    item: tuple[int, int] = (0, 1)


def compare_trial(trial: Trial, actual: Outputs, bounds: Bounds) -> Outcome:
    model = trial.model

    def findings() -> Iterator[Finding]:
        extra = {s.label(port.name) for s in trial.samples if s.extra for port in model.outputs}
        wrong = False
        for (name, port, want), got in zip(trial.expected(), chain(*actual), strict=True):
            if wrong and name in extra:
                return
            own = bounds.unrounded if port.unrounded and bounds.unrounded else bounds
            refine = bounds.refine and bounds.refine(name)
            rule = _Rule(own, model.random.get(port.name), port.quantisation, port.step, refine)
            for finding in _value(name, want, got, rule):
                wrong = wrong or bool(finding.fault and name not in extra)
                yield replace(finding, watched=False) if name in extra else finding

    each, counts = len(model.outputs), list(map(len, actual))
    if sum(counts) == each * len(trial.samples) and (odd := set(counts) - {each}):
        return _outcome(each, min(odd), (), bounds)  # One has too few, and another too many.
    return _outcome(each * len(trial.samples), sum(counts), findings(), bounds)


def compare(
    expected: Tensors,
    actual: Sequence[Value],
    bounds: Bounds,
    random: Mapping[str, Range | None] | None = None,
) -> Outcome:
    def findings() -> Iterator[Finding]:
        for name, got in zip(expected, actual, strict=True):
            refine = bounds.refine and bounds.refine(name)
            rule = _Rule(bounds, (random or {}).get(name), refine=refine)
            yield from _value(name, expected[name], got, rule)

    return _outcome(len(expected), len(actual), findings(), bounds)


def _outcome(expected: int, actual: int, found: Iterable[Finding], bounds: Bounds) -> Outcome:
    if actual != expected:
        detail = f"{actual} outputs, expected {expected}"
        found = [Finding(WrongOutput("*", f"{actual} outputs"), detail)]
    with np.errstate(all="ignore"):
        findings = list(found)
    faulty = [finding for finding in findings if finding.fault]
    faults = tuple(finding.fault for finding in findings if finding.fault)
    notes = [f"tolerance overridden: {bounds.reason}"] if bounds.reason else []
    metrics = {
        "max_abs_error": max((finding.error for finding in findings), default=0.0),
        "tolerance_used": max((finding.share for finding in findings), default=0.0),
        "wrong_values": float(sum(fault.wrong for fault in faults)),
    }
    for figure in {figure for finding in findings for figure in finding.figures}:
        values = [finding.figures[figure] for finding in findings if figure in finding.figures]
        metrics[figure] = min(values) if figure.endswith("_db") else max(values)
    watched = [f.figures["snr_db"] for f in findings if f.watched and "snr_db" in f.figures]
    signature = Signature(outputs=faults, snr_db=min(watched, default=None))
    limit = one_line(_limit(faulty[:1] or findings), 400)
    if not faulty and (lost := next((f.lost for f in findings if f.lost), "")):
        return Outcome(
            Status.LOST, Stage.COMPARE, one_line(lost, 600), metrics=metrics, limit=limit
        )
    if not faulty:
        notes += [one_line(finding.note, 400) for finding in findings if finding.note][:1]
        return Outcome(
            Status.PASS, signature=signature, metrics=metrics, notes=tuple(notes), limit=limit
        )
    more = f" (and {len(faulty) - 1} more)" if len(faulty) > 1 else ""
    return Outcome(
        Status.MISMATCH,
        Stage.COMPARE,
        one_line(faulty[0].detail + more),
        signature=signature,
        metrics={} if any(fault.got for fault in faults) else metrics,
        notes=tuple(filter(None, [one_line(faulty[0].note), *notes])),
        limit=limit,
    )


def _limit(findings: Sequence[Finding]) -> str:
    """The limit of an output that only the flat row could judge, or else of the nearest one."""
    ranked = sorted(findings, key=lambda f: (f.limit.startswith(FLAT_ROW), bool(f.limit), f.share))
    return ranked[-1].limit if ranked else ""


def _value(name: str, want: Any, got: Any, rule: _Rule) -> Iterator[Finding]:
    for found, wanted in zip(_form(got), _form(want), strict=False):
        if found != wanted:
            yield Finding(WrongOutput(name, found), f"output {name} has {found}, expected {wanted}")
            return
    if isinstance(want, list):
        for n, items in enumerate(zip(want, got, strict=True)):
            yield from _value(
                f"{name}[{n}]", *items, replace(rule, random=None, item=(n, len(want)))
            )
        return
    if want is None or 0 in want.shape:
        return
    pair = Pair(name, want, got, rule.quantisation, rule.step, rule.item)
    flat = _by_the_row(pair, rule)
    yield rule.refine(pair, flat) if rule.refine else flat


def _by_the_row(pair: Pair, rule: _Rule) -> Finding:
    if rule.random:
        return numbers.in_range(pair, rule.random, rule.bounds)
    if rule.bounds.steps is None and pair.identical():
        return Finding()  # A fast path for the most common result of a small case.
    # Quantised integers stand for real numbers, and kernels may round them differently.
    if rule.quantisation or type_name(pair.want).startswith(_FLOATS):
        return numbers.near(pair, rule.bounds)
    return numbers.equal(pair)  # Floats of 8 bits or fewer are codes too: a step is a large error.


def _form(value: Value) -> tuple[str, ...]:
    if value is None:
        return ("no value",)
    if isinstance(value, list):
        return (f"a sequence of {len(value)}",)
    return f"shape {show_shape(value.shape)}", f"type {type_name(value)}"
