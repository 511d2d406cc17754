"""Holds a float graph in a lower precision against a control: the same graph, ideally rounded."""

from dataclasses import replace
from functools import lru_cache
from math import sqrt

import numpy as np

from nngate.cases.built import Declared, Sample, Tensors
from nngate.errors import Lost
from nngate.judge import numbers, spread
from nngate.judge.bounds import TABLE, bounds_for, scale
from nngate.judge.numbers import Finding, Pair
from nngate.limits.base import Limits, finding, real, stacked
from nngate.limits.runs import Runs
from nngate.results import FLAT_ROW
from nngate.worker.scheme import Scheme
from nngate.worker.values import type_name

_CONTROLS = 4
# How many times the control's error a toolchain may have. docs/tolerances.md has the reasons.
_MARGIN_INT8, _MARGIN_HALF, _MARGIN_HALF_SHALLOW = sqrt(2), 4.0, 8.0
_HALF_ULP = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
_COARSEST = Scheme(activations="symmetric", per_channel=False)
_STATE_IT = "state the toolchain's `scheme` in nngate.toml"


class ControlLimits(Limits):
    def __init__(self, runs: Runs, precision: str, scheme: Scheme | None) -> None:
        """`scheme` is None if the toolchain does not tell how it quantises."""
        super().__init__(runs)
        types = self._trial.model.types
        self._half = "bfloat16" if "bfloat16" in types else "float16"
        self._name = {"float16": "fp16", "bfloat16": "bf16"}[self._half]
        self._guessed = precision == "int8" and scheme is None
        self.how: Scheme | str = "float16" if precision == "fp16" else ""
        if precision == "int8":
            self.how, self._name = scheme or Scheme(), precision
        self._control = lru_cache(2)(self._computed)

    def _judge(self, sample: Sample, port: Declared, pair: Pair, flat: Finding) -> Finding:
        if port.unrounded and not self.how:
            return flat
        kind = type_name(pair.want)
        if kind not in ("float16", "bfloat16", "float32", "float64"):
            # A small case has data for which rounding decides nothing.
            excusable = flat.fault and self._trial.deep
            return self._whole_numbers(sample, port, pair, flat) if excusable else flat
        if not self._trial.deep and not numbers.near(pair, TABLE["fp32"]).fault:
            return replace(flat, limit=f"output {pair.name} is within the bound of fp32")
        want, got = real(pair.want), real(pair.got)
        for count in self._counts(1, _CONTROLS):
            limits = self._limits(sample, port, pair, count, self.how)
            verdict, ruined = limits.judge(want, got), limits.drowns(want, limits.runs)
            if not (ruined or verdict.failed):
                break
        found = finding(pair, verdict, flat, self._source(self.how))
        if ruined or (not verdict.failed and limits.drowns(want, got)):
            return self._ruined(sample, found, flat)
        if verdict.failed:
            self.failed[pair.name] = limits
            return self._in_another_scheme(sample, port, pair, flat) or found
        grainy = isinstance(self.how, Scheme) and np.ptp(want) <= 2 * limits.grain
        return replace(found, note=flat.note) if grainy and not flat.fault else found

    def _ruined(self, sample: Sample, found: Finding, flat: Finding) -> Finding:
        nodes = ", ".join(self._runs.weakest_nodes(sample.inputs, self.how))
        data = " with this calibration data" * isinstance(self.how, Scheme)
        why = f"the model does not survive {self._name}{data}, even in an ideal control"
        why += f"; the layers at fault: {nodes}" * bool(nodes)
        if flat.fault:
            return replace(
                found, fault=None, lost=f"{why}. No toolchain is to blame: {flat.detail}"
            )
        note = f"{why}. This toolchain does better, so it keeps some of them in a higher precision"
        return replace(flat, note=flat.note or note, limit=f"{FLAT_ROW}, as the control is ruined")

    def _in_another_scheme(
        self, sample: Sample, port: Declared, pair: Pair, flat: Finding
    ) -> Finding | None:
        """A result that blames no one, if the toolchain's unknown ways may explain its loss."""
        if isinstance(self.how, Scheme) and self.how.approximate and not flat.fault:
            return replace(
                flat, limit=f"{FLAT_ROW}, as no control follows the quantiser's settings"
            )
        if not self._guessed:
            return None
        want, got = real(pair.want), real(pair.got)
        limits = self._limits(sample, port, pair, _CONTROLS, _COARSEST)
        verdict = limits.judge(want, got)
        if verdict.failed or (flat.fault and limits.drowns(want, limits.runs)):
            return None
        found = finding(pair, verdict, flat, self._source(_COARSEST))
        why = f"output {pair.name} loses as much as a coarse scheme would: {_STATE_IT}"
        return replace(found, lost=why) if flat.fault else replace(found, note=why)

    def _whole_numbers(self, sample: Sample, port: Declared, pair: Pair, flat: Finding) -> Finding:
        """Classes and counts may change as often as they do in the control."""
        want = real(pair.want)
        runs = self._values(sample, port, pair, _CONTROLS, self.how)
        theirs = max(int(np.sum(run != want)) for run in runs)
        own, allowed = int(np.sum(real(pair.got) != want)), self._margin * theirs + 3 * sqrt(theirs)
        limit = f"output {pair.name}: {own} values differ, and {theirs} in {self._source(self.how)}"
        if own > allowed:
            return replace(flat, limit=limit)
        found = Finding(error=flat.error, share=own / max(allowed, 1), limit=limit)
        return self._ruined(sample, found, flat) if own > want.size / 4 else found

    def _limits(
        self, sample: Sample, port: Declared, pair: Pair, count: int, how: Scheme | str
    ) -> spread.Control:
        runs, want = self._values(sample, port, pair, count, how), real(pair.want)
        if isinstance(how, Scheme):
            weight, grain = (
                np.array(1.0),
                pair.resolution(TABLE["int8"]) or TABLE["fp32"].absolute(want),
            )
        else:
            weight = np.nan_to_num(np.abs(want), posinf=0) + scale(want)
            grain = self._margin * _HALF_ULP[self._half] / 2
        return spread.Control(runs, np.array(self._margin), weight, np.array(grain))

    def _values(
        self, sample: Sample, port: Declared, pair: Pair, count: int, how: Scheme | str
    ) -> numbers.Array:
        """The control's outputs. They count only if its graph gives the expected ones unrounded."""
        values = stacked(pair, [run[port.name] for run in self._control(sample.name, count, how)])
        own = replace(pair, want=real(pair.want), got=values[0])
        if numbers.near(own, bounds_for("fp32", self._trial)).fault:
            raise Lost("without rounding, the control's graph does not give the expected outputs")
        return values[1:]

    def _computed(self, name: str, count: int, how: Scheme | str) -> list[Tensors]:
        sample = next(each for each in self._trial.samples if each.name == name)
        return self._runs.control(sample.inputs, count, how)

    @property
    def _margin(self) -> float:
        if isinstance(self.how, Scheme):
            return _MARGIN_INT8
        return _MARGIN_HALF if self._trial.deep else _MARGIN_HALF_SHALLOW

    def _source(self, how: Scheme | str) -> str:
        if not isinstance(how, Scheme):
            return f"a control in {self._name}"
        weights = f"{how.weight_bits}-bit weights per {'channel' if how.per_channel else 'tensor'}"
        return (
            f"a control with {how.activations} {how.activation_bits}-bit activations and {weights}"
        )
