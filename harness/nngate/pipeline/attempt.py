"""What it is to put a model through a toolchain once, whatever the kind of toolchain."""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from nngate.cases.built import Trial
from nngate.config.facts import Facts
from nngate.errors import one_line
from nngate.results import Outcome, Signature, Stage, Status
from nngate.targets.log import last_words
from nngate.targets.process import Ended, Launch
from nngate.worker.timing import Sampling, thinned
from nngate.worker.values import Value

_OUT_OF_MEMORY = (r"std::bad_alloc", r"^MemoryError\b", r"Cannot allocate memory")


@dataclass(frozen=True)
class Sampled:
    """What the clock on the target found."""

    milliseconds: Sequence[float]
    memory: int | None = None
    runs_per_second: Mapping[int, float] = field(default_factory=dict)  # By parallel requests.
    reported: dict[str, float] | None = None  # From a command that tells only its own summary.

    @property
    def quartile(self) -> float:
        """The lower one. Noise only ever adds time, and often to half of the runs."""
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


@dataclass
class Attempt:
    outputs: Sequence[Value] = ()
    failure: Outcome | None = None
    log: bytes = b""
    preceded_by: Sequence[str] = ()  # The cases that the same worker had been given before.
    again: Callable[[], Launch] | None = None  # A command that repeats a crash, for a debugger.
    cpu_ops: Sequence[str] | None = None
    folder: Path | None = None  # Where its `artifact*` files lie.
    kernel: str = ""  # The last lines of a board's kernel.
    seconds: Sequence[float] = ()  # That each sample took, in the worker.
    latency_ms: dict[str, float] | None = None  # As a command reported it.
    spent: dict[Stage, float] = field(default_factory=dict)  # Seconds, to convert and to load.
    sampled: Sampled | None = None
    # From a runner with a seat: loads the same artifact again, and times its first sample.
    revisit: Callable[[Sampling], "Attempt"] | None = None


class Runner(Protocol):
    def versions(self) -> dict[str, str]: ...

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt: ...

    def renew(self) -> None:
        """Leave nothing of earlier cases for the next attempt to meet."""


def ended(stage: Stage, how: Ended, log: str) -> Outcome:
    # A signal's last words are only faulthandler's; those before an exit mostly say why.
    words = last_words(log) if how.status is Status.CRASH and not how.signal else ""
    detail = ": ".join(filter(None, [how.detail, words]))
    return Outcome(how.status, stage, detail, how.signal, Signature(how.cause))


def reported(stage: Stage, words: str, summary: str, facts: Facts) -> Outcome:
    """A failure that the toolchain put into `words`: a refusal if its adapter knows them."""
    for pattern in facts.unsupported:
        if match := re.search(pattern, words, re.MULTILINE):
            start = words.rfind("\n", 0, match.start()) + 1
            line = words[start : match.end()] + words[match.end() :].partition("\n")[0]
            refused = one_line(match.groupdict().get("op") or "")
            return Outcome(
                Status.UNSUPPORTED, stage, one_line(line or summary), signature=Signature(refused)
            )
    starved = any(
        re.search(p, words, re.MULTILINE) for p in (*_OUT_OF_MEMORY, *facts.out_of_memory)
    )
    return Outcome(Status.OOM if starved else Status.ERROR, stage, one_line(summary))
