"""How models are timed: the table `[latency]` of nngate.toml, and the options that override it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from nngate.config.schema import OneOrMore, Table

SUITE = "latency"


class LatencyTable(Table):
    """The `[latency]` table. docs/latency.md describes the keys."""

    threads: PositiveInt | None = None
    cpus: OneOrMore[NonNegativeInt] = ()
    requests: OneOrMore[Annotated[int, Field(gt=0, le=256)]] = (1, 2)
    warmup: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.3
    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2.0
    runs: PositiveInt = 50
    rounds: Annotated[int, Field(ge=8)] = 100


@dataclass(frozen=True)
class TimingSetup:
    """The role, thread count and CPUs that a timed worker is started with."""

    role: str  # Keeps the two workers separate when a release is timed against itself.
    threads: int  # 0 leaves them to the runtime.
    cpus: tuple[int, ...]
