"""The options of a run. Both `nngate run` and `pytest --nn-...` fill in a Request."""

import math
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from nngate.errors import UsageError, unknown
from nngate.units import parse_cpus, parse_percent, parse_size

TIERS = ("smoke", "full")
DEFAULT_OUT = "nngate-results"
DEFAULT_TIMEOUT = 300.0
# These options may be repeated, and the last one counts. None changes what is tested.
LAST_COUNTS = ("--out", "--timeout", "--memory", "--time-limit", "-n")
# The options of nngate and of pytest with which no test is run.
ONLY_LISTING = {
    "-h",
    "--help",
    "-V",
    "--version",
    "--co",
    "--collect-only",
    "--collectonly",
    "--markers",
    "--fixtures",
    "--funcargs",
    "--fixtures-per-test",
    "--cache-show",
}

HELP = {
    "framework": "NAME[==VERSION] that builds the models. Repeat to multiply the run.",
    "toolchain": "NAME[==VERSION] under test. Repeat to multiply the run.",
    "target": "sim (this host), emulated, or a board in nngate.toml. Repeat to multiply the run.",
    "precision": "fp32, fp16 or int8; by default the toolchain's most exact. Repeat to multiply.",
    "opset": "ONNX opset to build at; for spec, a filter. Repeat to multiply the run.",
    "batch": "Batch size of models. Repeat to multiply the run.",
    "tier": "smoke or full.",
    "op": "Only cases that hold this operator. Repeat for more.",
    "case": "Only cases whose id matches this glob. Repeat for more.",
    "shard": "I/N: only the I-th of N parts, counted from 1.",
    "baseline": "NAME[==VERSION] whose baseline judges the run.",
    "strict": "For release gates: want an exact baseline, and fail on fixed or flaky results.",
    "timeout": "Seconds that each stage may take.",
    "memory": "Memory that each worker may use, such as 4G. By default 3/4 of this machine's.",
    "emulator": "Run the toolchain's worker under this command, as 'qemu-x86_64 -cpu Haswell'.",
    "backtrace": "Repeat each crash under gdb, where it is installed, for a native backtrace.",
    "out": "The run folder.",
    "against": "NAME[==VERSION] to time turn about with. The gate is then the ratio, not a budget.",
    "max_slowdown": "How many percent slower than --against it may be. Default: 10.",
    "measure_only": "Time the models, and pass no verdict on the figures.",
    "threads": "Threads that a timed model may use. By default the runtime chooses.",
    "cpus": "The CPUs that a timed model may use, such as 0,2 or 4-7.",
    "requests": "Measure throughput with so many requests at once. Repeat for more.",
}


@dataclass(frozen=True)
class Request:
    suite: tuple[str, ...] = ()
    framework: tuple[str, ...] = ()
    toolchain: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    precision: tuple[str, ...] = ()
    opset: tuple[int, ...] = ()
    batch: tuple[int, ...] = ()
    tier: str = TIERS[0]
    op: tuple[str, ...] = ()
    case: tuple[str, ...] = ()
    shard: str | None = None
    baseline: tuple[str, ...] = ()
    strict: bool = False
    timeout: float = DEFAULT_TIMEOUT
    memory: str | None = None
    backtrace: bool = True
    out: Path = Path(DEFAULT_OUT)
    against: str | None = None
    max_slowdown: str | None = None
    measure_only: bool = False
    threads: int | None = None
    cpus: str | None = None
    requests: tuple[int, ...] = ()
    emulator: str | None = None

    def __post_init__(self) -> None:
        if self.tier not in TIERS:
            raise UsageError(unknown("tier", self.tier, TIERS))
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"the timeout must be above 0 seconds, not {self.timeout:g}")
        if min((*self.opset, *self.batch), default=1) < 1:
            raise UsageError("an opset or a batch size must be 1 or more")
        if not all(0 < n <= 256 for n in (*self.requests, self.threads) if n is not None):
            raise UsageError("--threads and --requests go from 1 to 256")
        if self.max_slowdown is not None and not self.against:
            raise UsageError("--max-slowdown needs --against")
        _ = self.memory_bytes, self.shard_numbers, self.slowdown_limit, parse_cpus(self.cpus or "0")

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Request":
        """Make a Request from parsed arguments named like its fields. None means the default."""
        given = {
            f.name: arguments[f.name] for f in fields(cls) if arguments.get(f.name) is not None
        }
        chosen: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in given.items()
        }
        return cls(**{**chosen, "tier": chosen.get("tier", cls.tier).lower()})

    def given(self, but: Collection[str] = ()) -> dict[str, Any]:
        """The options that are not at their defaults, by name."""
        own = (f for f in fields(self) if f.name not in but and getattr(self, f.name) != f.default)
        return {f.name: getattr(self, f.name) for f in own}

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else parse_size(self.memory)

    @property
    def emulator_command(self) -> tuple[str, ...]:
        if self.emulator is None:
            return ()
        try:
            words = shlex.split(self.emulator)
        except ValueError as error:
            raise UsageError(f"--emulator {self.emulator}: {error}") from error
        if not words:
            raise UsageError("--emulator needs a command, such as 'qemu-x86_64 -cpu Haswell'")
        if not shutil.which(words[0]):
            raise UsageError(f"--emulator: {words[0]} does not exist or cannot be run")
        # A worker starts in a folder of its own.
        return (str(Path(words[0]).absolute()) if "/" in words[0] else words[0], *words[1:])

    @property
    def slowdown_limit(self) -> float:
        return 1 + parse_percent("--max-slowdown", self.max_slowdown or "10") / 100

    @property
    def timing_options(self) -> list[tuple[str, object]]:
        """The given options that apply only to timed tests."""
        names = ("against", "max_slowdown", "measure_only", "threads", "cpus")
        given = [(name.replace("_", "-"), getattr(self, name)) for name in names]
        return [*(pair for pair in given if pair[1]), *(("requests", n) for n in self.requests)]

    @property
    def shard_numbers(self) -> tuple[int, int]:
        match = re.fullmatch(r"(\d+)/(\d+)", "1/1" if self.shard is None else self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"the shard {self.shard!r} is not I/N, with I from 1 to N")
        return int(match[1]), int(match[2])
