"""Chooses the limits that fit a trial."""

from contextlib import suppress

from nngate.cases.built import Tensors
from nngate.config.matrix import Cell, default_precision
from nngate.limits.base import Limits
from nngate.limits.control import ControlLimits
from nngate.limits.exact import ExactLimits
from nngate.limits.runs import Runs
from nngate.oracles.oracle import Gap
from nngate.worker.arithmetic.floats import HALVES
from nngate.worker.scheme import Scheme


def limits_for(runs: Runs, cell: Cell, scheme: Scheme | None) -> Limits | None:
    """None where the flat row is the limit: in fp32, and where labels judge the model."""
    model = runs.trial.model
    if runs.trial.labels:
        return None
    if model.quantised:
        return ExactLimits(runs, half_of(cell))
    if cell.precision != "fp32" or set(HALVES) & set(model.types):
        return ControlLimits(runs, cell.precision, scheme)
    return None


def first_control(runs: Runs, cell: Cell, scheme: Scheme | None) -> Tensors:
    """The control's outputs for the first sample. Empty if the trial has no control."""
    limits = limits_for(runs, cell, scheme)
    with suppress(Gap):
        if isinstance(limits, ControlLimits):
            return runs.control(runs.trial.samples[0].inputs, 1, limits.how)[1]
    return {}


def half_of(cell: Cell) -> str:
    """The half type of a quantised graph's floats. A toolchain without fp32 has it in int8 too."""
    return "float16" if "fp16" in (cell.precision, default_precision(cell.toolchain)) else ""
