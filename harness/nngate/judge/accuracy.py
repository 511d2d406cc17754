"""Judges a classifier by the top-1 accuracy that it loses against its framework."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nngate.cases.built import Outputs, Trial
from nngate.errors import Lost, UsageError
from nngate.judge.bounds import Bounds
from nngate.judge.compare import compare_trial
from nngate.results import Outcome, Signature, Stage, Status, WrongOutput
from nngate.worker.values import Value


def check_judgeable(trial: Trial, source: str) -> None:
    """Refuse a model that is no better than a guess: it would pass on any toolchain.

    `source` is where the classes' numbers come from.
    """
    labels, (chosen, classes) = trial.labels, _chosen(trial, _expected(trial))
    if max(labels) >= classes:
        raise UsageError(
            f"by {source}, a picture is of class {max(labels)}, and the model has {classes}"
        )
    right = int(np.sum(chosen == labels))
    if right * classes <= len(labels) or len(set(chosen)) < min(2, len(set(labels))):
        raise Lost(
            f"in its own framework the model gets {right} of {len(labels)} pictures right, which "
            f"is no better than a guess: see the classes of {source}, --mean, --scale and "
            "--channel-order"
        )


def judge(trial: Trial, actual: Outputs, bounds: Bounds, max_loss: float) -> Outcome:
    labels, values = trial.labels, compare_trial(trial, actual, bounds)
    faults = values.signature.outputs
    if any(fault.got or fault.nonfinite for fault in faults):
        return values
    firsts = (outputs[0] for outputs in actual)
    before, after = (_chosen(trial, side)[0] for side in (_expected(trial), firsts))
    had, has = (int(np.sum(side == labels)) for side in (before, after))
    loss = 100 * (had - has) / len(labels)
    metrics = values.metrics | {
        "top1_reference": had / len(labels),
        "top1": has / len(labels),
        "top1_agreement": float(np.mean(before == after)),
    }
    words = f"{has} of {len(labels)} pictures are right, against {had} in the framework"
    notes = [f"the values, which are not what is gated, differ: {values.detail}"] * bool(faults)
    if loss <= max_loss + 1e-9:
        return Outcome(Status.PASS, metrics=metrics, notes=(words, *notes))
    detail = f"top-1 accuracy falls by {loss:.3g} points, and may by {max_loss:g}: {words}"
    fault = WrongOutput(trial.model.outputs[0].name, wrong=had - has)
    failed = Outcome(Status.MISMATCH, Stage.COMPARE, detail, signature=Signature(outputs=(fault,)))
    return replace(failed, metrics=metrics, notes=tuple(notes))


def _expected(trial: Trial) -> Iterator[Value]:
    return (sample.expected[trial.model.outputs[0].name] for sample in trial.samples)


def _chosen(trial: Trial, outputs: Iterable[Any]) -> tuple[Any, int]:
    """The class that each picture is taken for, and the number of classes.

    A fixed batch holds the one picture several times, and a wrong answer to any of them counts.
    """
    chosen = []
    for label, scores in zip(trial.labels, outputs, strict=True):
        rows = [np.squeeze(row) for row in (scores if np.ndim(scores) > 1 else [scores])]
        if not rows or np.ndim(rows[0]) != 1 or rows[0].dtype.kind not in "fiu":
            name = trial.model.outputs[0].name
            raise UsageError(f"the output {name} is no list of class scores")
        chosen.append(next((n for n in np.argmax(rows, 1) if n != label), label))
    return np.array(chosen), len(rows[0])
