"""An attempt puts a model through a toolchain once. A runner makes attempts."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from nngate.cases.built import Outputs, Trial
from nngate.judge.spread import Control, Exact
from nngate.processes.process import Launch
from nngate.results import Outcome, Stage, Status
from nngate.worker.scheme import Scheme
from nngate.worker.spool import Spool
from nngate.worker.timing import Sampling, thinned
from nngate.worker.values import Value

ALL_STAGES = (Stage.CONVERT, Stage.LOAD, Stage.RUN)
RUN_AGAIN = "it failed when the loaded model was run again"


@dataclass(frozen=True)
class Sampled:
    """The times that were measured on the target."""

    milliseconds: Sequence[float]
    memory: int | None = None
    runs_per_second: Mapping[int, float] = field(default_factory=dict)  # By parallel requests.
    reported: dict[str, float] | None = None  # From a command that reports only a summary.

    @property
    def quartile(self) -> float:
        """The lower quartile. Noise only ever adds time, and often to half of the runs."""
        return sorted(self.milliseconds)[len(self.milliseconds) // 4]

    @classmethod
    def joined(cls, parts: Sequence["Sampled"]) -> "Sampled":
        names = set.intersection(*(set(part.reported or ()) for part in parts))
        reports = [part.reported or {} for part in parts]
        every = [each for part in parts for each in part.milliseconds]
        return cls(
            thinned(every),
            max((part.memory for part in parts if part.memory), default=None),
            reported={n: statistics.median(r[n] for r in reports) for n in sorted(names)} or None,
        )


@dataclass(frozen=True)
class _Spooled(Sequence[Value]):
    """Some items of a spool, each read only when it is used."""

    spool: Spool
    places: range

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        place = self.places[index]
        return _Spooled(self.spool, place) if isinstance(place, range) else self.spool[place]


@dataclass
class Attempt:
    outputs: Outputs = ()  # Of the samples that were answered.
    # The answers to the last sample that differ from its first, by the number of the run.
    later: Sequence[tuple[int, Sequence[Value]]] = ()
    failure: Outcome | None = None
    log: bytes = b""
    preceded_by: Sequence[str] = ()  # The cases that the same worker had been given before.
    again: Callable[[], Launch] | None = None  # A command that repeats a crash, for a debugger.
    cpu_ops: Sequence[str] | None = None  # Node by node.
    metrics: Mapping[str, float] = field(default_factory=dict)  # As the toolchain tells them.
    estimates: Mapping[str, float] = field(default_factory=dict)
    optimised_ops: Sequence[str] | None = None
    precision_shown: bool = False  # Whether the artifact was found to hold the run's precision.
    scheme: Scheme | None = None  # How the toolchain quantised the model, if that is known.
    limits_failed: Mapping[str, Exact | Control] = field(default_factory=dict)  # By output.
    unapplied: Sequence[str] = ()  # A sentence for each setting that does not fit the model.
    notes: Sequence[str] = ()
    unconverted: bool = False  # Whether the artifact is known to be the model as it was given.
    folder: Path | None = None  # Where its `artifact*` files lie.
    kernel: str = ""  # The last lines of a board's kernel.
    console: str = ""  # What came on the board's serial console meanwhile.
    device: str | None = None
    loaded: Mapping[str, str] = field(default_factory=dict)  # Versions that only a load shows.
    seconds: Sequence[float] = ()  # The time of each sample, in the worker.
    latency_ms: dict[str, float] | None = None  # As a command reported it.
    spent: dict[Stage, float] = field(default_factory=dict)  # Seconds, to convert and to load.
    sampled: Sampled | None = None
    # For a timed test: loads the same artifact again, and times its first sample.
    revisit: Callable[[Sampling], "Attempt"] | None = None
    spool: Spool | None = None  # Holds the values of `outputs`, in a file if they are large.

    @property
    def ended_cleanly(self) -> bool:
        """Whether the next test may follow at once. Another failure may have spoilt the worker."""
        return self.failure is None or self.failure.status is Status.UNSUPPORTED

    def add_outputs(self, values: Sequence[Value]) -> None:
        """Keep the outputs of the next sample."""
        if self.spool is None or not self.outputs:
            self.spool = Spool(str(self.folder))
        start = len(self.spool)
        self.spool.extend(values)
        self.outputs = [*self.outputs, _Spooled(self.spool, range(start, len(self.spool)))]


class Runner(Protocol):
    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages that an attempt goes through. Without RUN, it gives no outputs."""

    def versions(self) -> dict[str, str]: ...

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt: ...

    def renew(self) -> None:
        """Replace used workers, so that no earlier case can affect the next attempt."""
