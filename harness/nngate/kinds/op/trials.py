"""The trial and the bounds of an op case or a pattern."""

from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import OpCase
from nngate.judge.bounds import Bounds, bounds_for


def bare_trial(
    case: OpCase, model: Model, values: Tensors, expected: Tensors | None = None
) -> Trial:
    sample = Sample(values, expected or {}).in_order_of(model)
    return Trial(model, (sample,), definition=case.definition)


def bounds(case: OpCase, model: Model, precision: str = "fp32") -> Bounds:
    """The bounds that hold for every toolchain, and so for the oracles too."""
    overrides = [each for each in case.tolerances if each.applies(case.id, "", precision)]
    return bounds_for(precision, Trial(model, ()), overrides)
