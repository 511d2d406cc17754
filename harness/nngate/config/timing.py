"""How models are timed: the table `[latency]` of nngate.toml, and the options that override it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from nngate.config.schema import OneOrMore, Table

SUITE = "latency"


class LatencyTable(Table):
    """The keys are described in docs/latency.md."""

    threads: PositiveInt | None = None
    cpus: OneOrMore[NonNegativeInt] = ()
    requests: OneOrMore[Annotated[int, Field(gt=0, le=256)]] = (1, 2)
    warmup: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.3
    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2.0
    runs: PositiveInt = 50
    rounds: Annotated[int, Field(ge=8)] = 100


@dataclass(frozen=True)
class TimingSetup:
    """What a worker that is timed has to itself."""

    role: str  # Keeps a release apart from itself, when it is its own reference.
    threads: int  # 0 leaves them to the runtime.
    cpus: tuple[int, ...]
