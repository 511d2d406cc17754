"""The record of one test: a line of results.jsonl."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cache
from typing import Any

from pydantic import TypeAdapter

FORMAT = 1
# Notes that the summary counts.
UNSHOWN = "nothing shows that it computed in"
UNWORDED = "its baseline entry holds no cause, so it cannot tell whether this is the same failure"
FLAT_ROW = "the flat row"  # Starts the `limit` of a result that has no control or exact result.
# The metrics that nngate finds itself, for any toolchain.
ARTIFACT, CONVERT, FALLBACKS = "artifact_bytes", "convert_ms", "fallbacks"
OWN_METRICS = frozenset({ARTIFACT, CONVERT, FALLBACKS})
_SAYS = "says:"


class Status(StrEnum):
    PASS = "pass"
    COMPILED = "compiled"  # A compile-only toolchain took the model. No value was compared.
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OOM = "oom"
    SLOW = "slow"
    INVALID = "invalid"
    LOST = "lost"

    @property
    def is_success(self) -> bool:
        """Whether the toolchain did all that it can be asked. Only a pass has right outputs."""
        return self in (Status.PASS, Status.COMPILED)


class Stage(StrEnum):
    BUILD = "build"
    EXPORT = "export"
    CONVERT = "convert"
    LOAD = "load"
    RUN = "run"
    COMPARE = "compare"


class Verdict(StrEnum):
    OK = "ok"
    KNOWN = "known"
    FIXED = "fixed"
    REGRESSION = "regression"
    NEW = "new"
    FLAKY = "flaky"
    UNTESTED = "untested"


class Source(StrEnum):
    """Where a figure of the resources that a model takes comes from."""

    MEASURED = "measured"
    ESTIMATED = "estimated"  # By the compiler.


@dataclass(frozen=True)
class WrongOutput:
    """The size of one output's mismatch, recorded to tell later whether it has got worse."""

    output: str
    got: str = ""  # The count, shape or type, where that is what differs.
    wrong: int = 0
    nonfinite: int = 0  # Of the wrong values, those with a NaN or an infinity on either side.
    worst: float = 0.0  # The largest absolute error among the others,
    total: float = 0.0  # and the sum of their errors.


@dataclass(frozen=True)
class Signature:
    """The details that tell whether two results with one status and stage are the same."""

    cause: str = ""  # Its `name`, its `words`, or both.
    outputs: tuple[WrongOutput, ...] = ()
    snr_db: float | None = None  # For a quantised model; recorded for a pass too.
    cpu_ops: tuple[str, ...] = ()  # Of a `compiled` model: each operator that is left on the CPU.

    @classmethod
    def of(cls, name: str = "", words: str | None = None) -> "Signature":
        return cls(name if words is None else f"{name} {_SAYS} {words}".strip())

    @property
    def name(self) -> str:
        """The signal, the exit code, or the refused operator."""
        return self.cause.partition(_SAYS)[0].strip()

    @property
    def words(self) -> str | None:
        """The gist of the toolchain's message, if that was kept."""
        _, kept, words = self.cause.partition(_SAYS)
        return words.strip() if kept else None


@dataclass(frozen=True)
class Comparison:
    """A latency as a ratio to that of another release in the same run."""

    toolchain: str
    ratio: float
    low: float  # The ends of its confidence interval.
    high: float
    limit: float
    rounds: int
    p50_ms: float  # The other release's.

    def describe(self) -> str:
        interval = f"{self.low:.3f} to {self.high:.3f}"
        return f"{self.ratio:.3f} ({interval}) times as long as {self.toolchain}"


@dataclass(frozen=True, kw_only=True)
class Timing:
    """A test's timing measurements. docs/latency.md describes the fields."""

    machine: str = ""
    threads: int | None = None
    cpus: tuple[int, ...] = ()
    convert_ms: float | None = None
    load_ms: float | None = None
    first_run_ms: float | None = None
    throughput: dict[int, float] = field(default_factory=dict)
    peak_memory: int | None = None
    artifact_size: int | None = None
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    throttled: str = ""
    budget: dict[str, float] = field(default_factory=dict)
    against: Comparison | None = None
    samples_ms: tuple[float, ...] = ()


@dataclass(frozen=True)
class Deviation:
    snr_db: float | None = None
    max_abs_error: float | None = None
    failure: str = ""  # Why there are no figures.


@dataclass(frozen=True)
class LayerError:
    name: str  # The name of the tensor that the layer writes.
    ops: tuple[str, ...]
    accumulated: Deviation
    alone: Deviation
    control_accumulated: Deviation | None = None
    control_alone: Deviation | None = None


@dataclass(frozen=True)
class Outcome:
    """The result of one attempt at a test."""

    status: Status
    stage: Stage | None = None
    detail: str = ""
    signal: str | None = None
    signature: Signature = Signature()
    metrics: dict[str, float] = field(default_factory=dict)
    resources: dict[str, Source] = field(default_factory=dict)
    budget: dict[str, float] = field(default_factory=dict)
    limit: str = ""
    notes: tuple[str, ...] = ()
    latency_ms: dict[str, float] | None = None
    timing: Timing | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """The final result of one test. docs/results.md describes the fields."""

    format: int = FORMAT
    id: str
    suite: str
    case: str
    status: Status
    stage: Stage | None
    verdict: Verdict
    detail: str = ""
    signal: str | None = None
    ops: tuple[str, ...] = ()
    cpu_ops: tuple[str, ...] | None = None
    optimised_ops: tuple[str, ...] | None = None
    framework: str
    toolchain: str
    opset: int | None
    batch: int | None
    precision: str
    target: str
    options: dict[str, Any]
    changed_options: dict[str, Any]
    versions: dict[str, str] = field(default_factory=dict)
    reference: str | None = None
    baseline: str | None = None
    listed: str | None = None
    unstable: bool = False
    attempts: tuple[Status, ...] = ()
    preceded_by: tuple[str, ...] = ()
    definition: str = ""
    signature: Signature = Signature()
    metrics: dict[str, float] = field(default_factory=dict)
    resources: dict[str, Source] = field(default_factory=dict)
    budget: dict[str, float] = field(default_factory=dict)
    limit: str = ""
    latency_ms: dict[str, float] | None = None
    timing: Timing | None = None
    layers: tuple[LayerError, ...] | None = None
    host: str | None = None
    board: str | None = None
    suspect: str | None = None
    device: str | None = None
    console: tuple[str, ...] = ()
    cpu: str | None = None
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    evidence: str | None = None
    repro: str

    @property
    def outcome(self) -> Outcome:
        return Outcome(**{each.name: getattr(self, each.name) for each in fields(Outcome)})

    def fails_gate(self, strict: bool) -> bool:
        """Whether this result alone makes the exit code 1. `untested` makes it 6."""
        if self.verdict is Verdict.FLAKY:
            grave = self.status in (Status.CRASH, Status.MISMATCH)
            return strict or grave or self.status.is_success
        if self.verdict is Verdict.FIXED:
            return strict
        return self.verdict in (Verdict.REGRESSION, Verdict.NEW)

    def to_json(self) -> str:
        return _codec().dump_json(self).decode()

    @staticmethod
    def from_json(line: str | bytes) -> "Result":
        return _codec().validate_json(line)


@cache
def _codec() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
