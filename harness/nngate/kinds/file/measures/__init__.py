"""Judges a user's model by what its task needs, in place of value by value."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nngate.cases.built import Outputs, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.cases.measure import Measure
from nngate.errors import UsageError, one_line, unknown
from nngate.frameworks.base import Framework
from nngate.judge.bounds import Bounds
from nngate.judge.compare import compare_trial
from nngate.kinds.file.measures.detection import Detection
from nngate.kinds.file.measures.task import Context, Misfit, Score, Task
from nngate.kinds.file.measures.tasks import STANDARD, Own
from nngate.results import Outcome, Signature, Stage, Status, WrongOutput


class Measures:
    def __init__(self, case: FileCase, framework: Framework, trial: Trial, first: Tensors) -> None:
        """`first` has the first sample's outputs. Raises UsageError if a measure does not fit."""
        for name in set(case.measure_outputs) - set(first):
            raise UsageError(f"--measure-outputs: {unknown('output', name, first)}")
        offered = {name: first[name] for name in case.measure_outputs or first}
        context, kinds = Context(framework, trial), {**STANDARD, "detection": Detection}
        self._tasks: list[tuple[Measure, Task]] = []
        for measure in case.measures:
            try:
                kind = Own if measure.file else kinds[measure.name]
                self._tasks.append((measure, kind(measure, context, offered)))
            except Misfit as error:
                raise UsageError(one_line(f"--measure {measure}: {error}", 600)) from error

    def judge(self, trial: Trial, actual: Outputs, bounds: Bounds) -> Outcome:
        """The outputs that no measure reads are still judged by their values."""
        names = [port.name for port in trial.model.outputs]
        if list(map(len, actual)) != [len(names)] * len(trial.samples):
            return compare_trial(trial, actual, bounds)
        read = {name for _, task in self._tasks for name in task.outputs}
        rest = _only(trial, actual, [name for name in names if name not in read], bounds)
        values = _only(trial, actual, list(read), replace(bounds, refine=None))
        metrics, words = rest.metrics | values.metrics, []
        if rest.status is not Status.PASS:
            return rest
        for measure, task in self._tasks:
            if (broken := _broken(trial, actual, task, bounds)) is not None:
                return broken
            scores = [
                task.score(sample, dict(zip(names, outputs, strict=True)))
                for sample, outputs in zip(trial.samples, actual, strict=True)
            ]
            if not any(score.weight for score in scores):
                return Outcome(Status.LOST, Stage.COMPARE, f"{measure.name}: {task.nothing}")
            value, worst = _joined(scores, task.averaged)
            metrics[task.metric] = round(value, 4)
            label = trial.samples[worst].label(task.outputs[0])
            words.append(f"{task.words} is {value:.4g}, and must be {task.minimum:g} or more")
            if not value >= task.minimum:
                short = float(np.nan_to_num(task.minimum - value, nan=1, posinf=1e30))
                signature = Signature(measure.name, (WrongOutput(label, wrong=1, worst=short),))
                detail = f"{words[-1]}; the worst output is {label}"
                return Outcome(Status.MISMATCH, Stage.COMPARE, detail, None, signature, metrics)
        differ = f"the values, which are not what is gated, differ: {values.detail}"
        notes = (*words, *[differ] * (values.status is Status.MISMATCH), *rest.notes)
        return replace(rest, metrics=metrics, notes=notes)


def _only(trial: Trial, actual: Outputs, names: Sequence[str], bounds: Bounds) -> Outcome:
    """The comparison of the values of some outputs. Every sample counts."""
    places = [n for n, port in enumerate(trial.model.outputs) if port.name in names]
    model = replace(trial.model, outputs=tuple(trial.model.outputs[n] for n in places))
    samples = tuple(replace(sample, extra=False) for sample in trial.samples)
    outputs = [_Picked(each, places) for each in actual]
    return compare_trial(replace(trial, model=model, samples=samples), outputs, bounds)


class _Picked(Sequence[Any]):
    """Some outputs of a sample. They may be on disk, and are read only when used."""

    def __init__(self, outputs: Sequence[Any], places: Sequence[int]) -> None:
        self._outputs, self._places = outputs, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return self._outputs[self._places[index]]


def _broken(trial: Trial, actual: Outputs, task: Task, bounds: Bounds) -> Outcome | None:
    """A wrong shape or type, or a NaN or an infinity out of place, fails whatever the measure."""
    names = [port.name for port in trial.model.outputs]
    for sample, outputs in zip(trial.samples, actual, strict=True):
        for name in task.outputs:
            if not task.can_read(sample.expected[name], outputs[names.index(name)]):
                alone = replace(trial, samples=(sample,))
                return _only(alone, [outputs], [name], replace(bounds, refine=None))
    return None


def _joined(scores: Sequence[Score], averaged: bool) -> tuple[float, int]:
    """The measure over all samples, and the number of the worst sample."""
    values = np.array([score.value if score.weight else np.inf for score in scores])
    worst, counted = int(values.argmin()), [score for score in scores if score.weight]
    mean = np.average([s.value for s in counted], weights=[s.weight for s in counted])
    return float(mean if averaged else values[worst]), worst
