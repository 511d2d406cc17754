"""What the exact limits and a control's limits have in common."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nngate.cases.built import Declared, Sample
from nngate.errors import Lost, one_line
from nngate.judge import numbers, spread
from nngate.judge.numbers import Finding, Pair, Refine
from nngate.limits.runs import Runs
from nngate.results import FLAT_ROW
from nngate.worker.values import Narrow, Value

_FEW_SAMPLES = 4


class Limits:
    """Judges each output of a trial again, after the flat row has."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._trial = runs, runs.trial
        self._outputs = {
            sample.label(port.name): (sample, port)
            for sample in self._trial.samples
            for port in self._trial.model.outputs
            if port.name not in (*self._trial.model.random, *self._trial.chosen)
            and port.dtype not in ("sequence", "optional", "map")
        }
        # The limits that an output failed, by its name in the result.
        self.failed: dict[str, spread.Exact | spread.Control] = {}

    def __call__(self, label: str) -> Refine | None:
        return partial(self._refined, *self._outputs[label]) if label in self._outputs else None

    def _refined(self, sample: Sample, port: Declared, pair: Pair, flat: Finding) -> Finding:
        if not _is_numeric(pair.want):
            return flat
        try:
            return self._judge(sample, port, replace(pair, quantisation=None), flat)
        except Lost as error:
            return replace(flat, limit=f"{FLAT_ROW}, as {one_line(error, 300)}")

    def _judge(self, sample: Sample, port: Declared, pair: Pair, flat: Finding) -> Finding:
        """Raises Lost if the runs cannot be made. The flat row then stands."""
        raise NotImplementedError

    def _counts(self, fewest: int, all: int) -> Sequence[int]:
        """The numbers of runs to try in turn. More runs only widen a limit, so a pass is final."""
        return (fewest, all) if len(self._trial.samples) > _FEW_SAMPLES else (all,)


def stacked(pair: Pair, values: Sequence[Value]) -> numbers.Array:
    """The runs' values for the tensor of `pair`, in float64, along a new first axis."""
    arrays = [real(value) for value in values if _is_numeric(value)]
    number, count = pair.item
    if count > 1:
        arrays = [np.array_split(array, count)[number] for array in arrays]
    if [array.shape for array in arrays] != [pair.want.shape] * len(values):
        raise Lost("rounding changes the output's shape")
    return np.stack(arrays)


def real(value: Any) -> numbers.Array:
    return np.asarray(numbers.as_numbers(value), np.float64)


def finding(pair: Pair, verdict: spread.Verdict, flat: Finding, source: str) -> Finding:
    """A fault that the flat row sees too keeps the size that baselines have recorded for it."""
    figures = {**flat.figures, **verdict.figures}
    limit = f"output {pair.name}: {verdict.limit}; from {source}"
    found = Finding(error=float(np.abs(verdict.error).max()))
    if check := verdict.failed:
        got, want = real(pair.got), real(pair.want)
        want = np.where(np.isfinite(got) & np.isfinite(want), got - verdict.error, want)
        found = numbers.marked(pair.name, want, got, check.where, check.words)
    return replace(
        found,
        fault=found.fault and (flat.fault or found.fault),
        share=verdict.share,
        figures=figures,
        limit=limit,
    )


def _is_numeric(value: Value) -> bool:
    return isinstance(value, Narrow) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )
