"""The resources that a model takes, as `metrics` of its outcome."""

from dataclasses import replace
from functools import cache
from typing import Annotated

from pydantic import Field, TypeAdapter

from nngate.results import ARTIFACT, CONVERT, FALLBACKS, Outcome, Source, Stage
from nngate.runners import artifacts
from nngate.runners.attempt import Attempt

_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@cache
def _checker() -> TypeAdapter[dict[str, float]]:
    return TypeAdapter(dict[_Name, _Amount])


def figures(reported: object) -> dict[str, float]:
    """An adapter's metrics. Raises ValidationError for one that no budget could limit."""
    return _checker().validate_python(reported) if reported else {}


def added(outcome: Outcome, attempt: Attempt) -> Outcome:
    """The outcome, with the resources of a model that got through its conversion."""
    if attempt.failure and attempt.failure.stage is Stage.CONVERT:
        return outcome
    own: dict[str, float] = {}
    if made := artifacts.made_in(attempt.folder):
        own[ARTIFACT] = artifacts.bytes_in(made)
        own[CONVERT] = round(1000 * attempt.spent.get(Stage.CONVERT, 0), 1)
    if attempt.cpu_ops is not None:
        own[FALLBACKS] = len(attempt.cpu_ops)
    found = {**own, **attempt.estimates, **attempt.metrics}
    if not found:
        return outcome
    estimated = attempt.estimates.keys() - attempt.metrics.keys() - {FALLBACKS}
    sources = {
        name: Source.ESTIMATED if name in estimated else Source.MEASURED
        for name in found
        if name not in outcome.metrics  # The judge's own figures keep their names.
    }
    return replace(outcome, metrics=found | outcome.metrics, resources=sources)
