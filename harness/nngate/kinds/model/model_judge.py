"""Judges a model's outputs item by item, allows for ties, and adds its task's metrics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nngate.cases.built import Sample
from nngate.cases.network import choices
from nngate.cases.network.layer import CHOICES, Array
from nngate.config.tools import Tool
from nngate.judge import tasks
from nngate.judge.bounds import Bounds
from nngate.judge.compare import compare
from nngate.kinds.model.network import Network, laid_out
from nngate.results import Outcome, Stage, Status, WrongOutput
from nngate.worker.values import Value

_LOUDEST_NOISE = 3  # In standard deviations.


def judge(
    network: Network, framework: Tool, sample: Sample, outputs: Sequence[Value], bounds: Bounds
) -> Outcome:
    """Judge a model's outputs. `sample` and `outputs` are in the framework's layout."""
    expected: dict[str, Any] = dict(sample.expected)
    found: dict[str, Any] = dict(zip(expected, outputs, strict=False))
    if len(outputs) != len(expected) or not all(map(_alike, expected.values(), outputs)):
        return compare(expected, outputs, bounds)
    inputs: dict[str, Any] = dict(sample.inputs)
    batch, case = len(next(iter(inputs.values()))), network.case
    actual = laid_out(found, framework, back=True)
    outcome = _by_item(expected, found, bounds, batch)
    chosen = {layer.name for layer in case.layers if layer.kind in CHOICES}
    if any(f.output.partition("[")[0] in chosen for f in outcome.signature.outputs) or (
        bounds.snr_db and chosen  # A ratio for the whole can pass a box in another's place.
    ):
        fed, slack = laid_out(inputs, framework, back=True), partial(_slack, bounds)
        again = choices.followed(case.layers, network.weights, fed, actual, slack)
        again = laid_out(again, framework)
        expected = {name: again[name].astype(x.dtype) for name, x in expected.items()}
        outcome = _by_item(expected, found, bounds, batch)
    if (task := case.graph.measure) is None:
        return outcome
    figures = tasks.measure(task, laid_out(expected, framework, back=True), actual, batch)
    outcome = replace(outcome, metrics=outcome.metrics | figures)
    return _named(network, outcome, actual) if task.answers else outcome


def _alike(want: Array, got: Value) -> bool:
    return isinstance(got, np.ndarray) and (want.shape, want.dtype) == (got.shape, got.dtype)


def _by_item(
    expected: dict[str, Any], found: dict[str, Any], bounds: Bounds, batch: int
) -> Outcome:
    """Compare each batch item alone. One ratio for the batch could hide a wrong item."""

    def items(x: Array) -> Any:
        return np.split(x, batch) if batch > 1 else x

    return compare(
        {n: items(x) for n, x in expected.items()}, list(map(items, found.values())), bounds
    )


def _slack(bounds: Bounds, values: Array) -> Array:
    if bounds.snr_db:
        return np.full(values.shape, _LOUDEST_NOISE * values.std() * 10 ** (-bounds.snr_db / 20))
    return np.asarray(bounds.absolute(values) + bounds.rtol * np.abs(values))


def _named(network: Network, outcome: Outcome, actual: dict[str, Any]) -> Outcome:
    task = network.case.graph.measure
    assert task
    best = int(actual[task.outputs[0]][0].argmax())
    name = network.class_names.get(str(best))
    first = "text" if network.case.layers[0].settings.get("holds") else "photo"
    words = f"it takes the first {first} for class {best}" + f" ({name})" * bool(name)
    outcome = replace(outcome, metrics={**outcome.metrics, "top1_class": best})
    if best in task.answers or outcome.status is not Status.PASS:
        return replace(outcome, notes=(*outcome.notes, words))
    fault = WrongOutput(task.outputs[0], f"class {best}")
    signature = replace(outcome.signature, outputs=(fault,))
    return replace(
        outcome, status=Status.MISMATCH, stage=Stage.COMPARE, detail=words, signature=signature
    )
