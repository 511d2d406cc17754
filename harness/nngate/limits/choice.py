"""Chooses the limits that fit a trial."""

from contextlib import suppress

from nngate.cases.built import Tensors
from nngate.limits.base import Limits
from nngate.limits.control import ControlLimits
from nngate.limits.exact import ExactLimits
from nngate.limits.runs import Runs
from nngate.oracles.oracle import Gap
from nngate.worker.arithmetic.floats import HALVES
from nngate.worker.scheme import Scheme


def limits_for(runs: Runs, precision: str, scheme: Scheme | None) -> Limits | None:
    """None where the flat row is the limit: in fp32, and where labels judge the model."""
    model = runs.trial.model
    if runs.trial.labels:
        return None
    if model.quantised:
        return ExactLimits(runs, half_of(precision))
    if precision != "fp32" or set(HALVES) & set(model.types):
        return ControlLimits(runs, precision, scheme)
    return None


def first_control(runs: Runs, precision: str, scheme: Scheme | None) -> Tensors:
    """The control's outputs for the first sample. Empty if the trial has no control."""
    limits = limits_for(runs, precision, scheme)
    with suppress(Gap):
        if isinstance(limits, ControlLimits):
            return runs.control(runs.trial.samples[0].inputs, 1, limits.how)[1]
    return {}


def half_of(precision: str) -> str:
    return "float16" if precision == "fp16" else ""
