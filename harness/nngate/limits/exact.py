"""Holds a quantised graph against its exact result."""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from nngate.cases.built import Declared, Sample, Tensors, Trial
from nngate.cases.dtypes import numpy_type
from nngate.errors import one_line
from nngate.judge import spread
from nngate.judge.bounds import TABLE
from nngate.judge.numbers import Finding, Pair
from nngate.limits.base import Limits, finding, real, stacked
from nngate.limits.runs import Runs
from nngate.oracles.agreement import Answer, ask
from nngate.oracles.oracle import Oracle
from nngate.worker.values import Narrow, Value, as_value, type_name

EXACT = "the graph's exact result"
_SOUND_RUNS = 6
_LARGEST_EXACT = 2**53  # Of the whole numbers in float64.


def with_exact_outputs(runs: Runs, half: str) -> Trial:
    """The trial, expecting the exact result of each sample. Raises Gap."""
    trial, outputs = runs.trial, []
    # Asks for the runs that the judge will want first, so that they are made once.
    count = ExactLimits(runs, half).counts[0]
    for sample in trial.samples:
        exact = runs.exact(sample.inputs, count, half)[0][0]
        outputs.append({port.name: _typed(exact[port.name], port) for port in trial.model.outputs})
    return replace(trial.expecting(outputs), reference=EXACT)


def _typed(value: Value, port: Declared) -> Value:
    wide = isinstance(value, np.ndarray) and value.dtype.kind == "f" and numpy_type(port.dtype)
    return as_value(np.asarray(value).astype(wide)) if wide else value


class ExactLimits(Limits):
    def __init__(self, runs: Runs, half: str) -> None:
        """`half` is the type that the toolchain is asked to take the floats to, if any."""
        super().__init__(runs)
        self._half = half
        self.counts = self._counts(2, _SOUND_RUNS)
        self._answers: dict[tuple[str, str], Answer] = {}
        self._exact = lru_cache(2)(self._computed)

    def _judge(self, sample: Sample, port: Declared, pair: Pair, flat: Finding) -> Finding:
        want, got = real(pair.want), real(pair.got)
        if "int64" in port.dtype and np.abs(want).max() >= _LARGEST_EXACT:
            return flat
        for count in self.counts:
            limits = self._limits(sample, port, pair, count)
            verdict, given = limits.judge(want, got), limits.judge(want, want)
            if not (verdict.failed or given.failed):
                break
        # Baselines hold the flat row's measure of a user's model, and of no case of the suite.
        found = finding(pair, verdict, flat if self._trial.deep else Finding(), EXACT)
        if verdict.failed:
            self.failed[pair.name] = limits
            independent = not given.failed and self._trial.reference != EXACT
            second = self._trial.reference if independent else None
            return self._confirmed(found, limits, sample, port, second)
        found = replace(found, watched=False)
        if given.failed:
            differs = f"the toolchain gives {EXACT}, and the expected output {pair.name} does not"
            if flat.fault:
                return replace(found, lost=f"{differs}, so no toolchain is to blame: {flat.detail}")
            return replace(found, note=f"{differs}: it is as near as a float model's would be")
        return found

    def _limits(self, sample: Sample, port: Declared, pair: Pair, count: int) -> spread.Exact:
        runs, steps = self._exact(sample.name, count)
        values = stacked(pair, [run[port.name] for run in runs])
        floor, row = np.array(0.0), TABLE["fp32"]
        if "float" in type_name(pair.want):
            floor = row.absolute(values[0]) + row.rtol * np.nan_to_num(np.abs(values[0]), posinf=0)
        return spread.Exact(values, real(steps[port.name]), floor)

    def _computed(self, name: str, count: int) -> tuple[list[Tensors], Tensors]:
        sample = next(each for each in self._trial.samples if each.name == name)
        return self._runs.exact(sample.inputs, count, self._half)

    def _confirmed(
        self,
        found: Finding,
        limits: spread.Exact,
        sample: Sample,
        port: Declared,
        second: str | None,
    ) -> Finding:
        """The mismatch, if a second implementation is within the limits. Else a lost result."""
        doubts = []
        for oracle in () if second else self._oracles:
            key = (oracle.name, sample.name)
            if key not in self._answers:
                self._answers[key] = ask(oracle, replace(self._trial, samples=(sample,)))
            if refusal := self._answers[key].refusal:
                doubts.append(f"{oracle.name} has no answer: {one_line(refusal, 150)}")
                continue
            other = self._answers[key].outputs[0][port.name]
            alike = isinstance(other, np.ndarray | Narrow) and other.shape == limits.runs.shape[1:]
            if alike and not limits.judge(limits.runs[0], real(other)).failed:
                second = oracle.name
                break
            doubts.append(f"{oracle.name} differs from it too")
        if second:
            return replace(found, limit=f"{found.limit}, which {second} confirms")
        why = f"{found.detail}, but no second implementation confirms {EXACT}: {doubts[0]}"
        return replace(found, fault=None, lost=why)

    @cached_property
    def _oracles(self) -> list[Oracle]:
        return self._runs.framework.second_opinions(self._trial.model)
