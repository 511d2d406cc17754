"""Forgives a user's model the near ties that rounding decided the other way."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nngate.cases.built import Outputs, Tensors, Trial
from nngate.judge.bounds import Bounds
from nngate.limits.control import ControlLimits
from nngate.limits.runs import Runs
from nngate.oracles.oracle import Gap

_CHOICES = ("argmax", "argmin", "topk", "nonmaxsuppression", "aten.max", "aten.min", "aten.sort")


def may_tie(trial: Trial) -> bool:
    """Whether the model has a choice. A quantised one has its ties in its exact limits."""
    names = (op.replace("_", "").lower() for op in trial.model.ops)
    return not trial.model.quantised and any(part in n for n in names for part in _CHOICES)


def followed(
    runs: Runs, trial: Trial, actual: Outputs, bounds: Bounds, numbers: Sequence[int]
) -> Trial | None:
    """The trial, expecting the toolchain's choices in these samples. None if no tie is found."""
    how = bounds.refine.how if isinstance(bounds.refine, ControlLimits) else None
    samples, names = list(trial.samples), [port.name for port in trial.model.outputs]
    for number in numbers:
        sample = samples[number]
        with suppress(Gap):
            claimed = dict(zip(names, actual[number], strict=True))
            if found := runs.with_ties(sample.inputs, claimed, how):
                samples[number] = replace(sample, expected=_changed(sample.expected, *found))
    changed = any(new is not old for new, old in zip(samples, trial.samples, strict=True))
    return replace(trial, samples=tuple(samples)) if changed else None


def _changed(expected: Tensors, plain: Tensors, followed: Tensors) -> Tensors:
    """`expected`, with the outputs that the ties change. Given outputs are not set aside."""
    kept = dict(expected)
    for name, want in expected.items():
        before, after = plain[name], followed[name]
        if isinstance(want, np.ndarray) and isinstance(before, np.ndarray):
            assert isinstance(after, np.ndarray)
            if before.shape == after.shape == want.shape:
                kept[name] = np.where(before == after, want, after).astype(want.dtype)
            elif before.shape == want.shape:
                kept[name] = after.astype(want.dtype)
    return kept
