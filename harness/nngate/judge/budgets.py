"""golden/budgets.toml: how long a model may take, and how much memory."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from nngate.config import targets
from nngate.config.facts import Lower, Precision, toolchain_names
from nngate.config.globs import matches
from nngate.config.project import Project
from nngate.config.schema import OneOrMore, Table, Tables, parsed
from nngate.config.tools import options_tag, split_label
from nngate.errors import UsageError, unknown
from nngate.files import check_format, read_toml
from nngate.formats.registry import READERS
from nngate.judge.latency import show
from nngate.results import Result, Status, Timing
from nngate.units import parse_duration, parse_size

FORMAT = 1
FIGURES = ("p50", "p90", "p99", "mean", "first_run", "load", "convert", "memory", "artifact")

_Duration = Annotated[float, parsed(parse_duration)]
_Size = Annotated[int, parsed(parse_size)]
_Label = Annotated[str, parsed(lambda text: "==".join(filter(None, split_label(text))))]


class Budget(Table):
    """One `[[budget]]` table. docs/latency.md describes the keys."""

    case: Annotated[OneOrMore[str], Field(min_length=1)]
    toolchain: Annotated[OneOrMore[_Label], Field(min_length=1)]
    precision: OneOrMore[Precision] = ()
    target: OneOrMore[Annotated[str, Lower]] = ()
    framework: OneOrMore[_Label] = ()
    batch: OneOrMore[PositiveInt] = (1,)
    machine: str | None = None
    setup: str = ""
    definition: str = ""
    reason: str = ""
    p50: _Duration | None = None
    p90: _Duration | None = None
    p99: _Duration | None = None
    mean: _Duration | None = None
    first_run: _Duration | None = None
    load: _Duration | None = None
    convert: _Duration | None = None
    memory: _Size | None = None
    artifact: _Size | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.limits:
            raise ValueError(f"a budget needs one of {', '.join(FIGURES)}")
        return self

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name in FIGURES if (limit := getattr(self, name))}

    def is_for(self, result: Result, cases: Collection[str], toolchains: Collection[str]) -> bool:
        frameworks = {result.framework, split_label(result.framework)[0]}
        return (
            any(matches(case, os.path.normpath(glob)) for case in cases for glob in self.case)
            and any(name in toolchains for name in self.toolchain)
            and result.precision in (self.precision or [result.precision])
            and result.target in (self.target or [result.target])
            and not frameworks.isdisjoint(self.framework or frameworks)
            and (result.batch or 1) in self.batch
        )

    def misfit(self, result: Result, timing: Timing) -> str:
        """Why this budget does not apply to the measurement. Empty if it applies."""
        if self.machine is None:
            return ""
        if self.machine != timing.machine:
            return f"its budget was recorded on {self.machine}, and this is {timing.machine}"
        if self.setup != setup_of(result, timing):
            then, now = (text or "the defaults" for text in (self.setup, setup_of(result, timing)))
            return f"its budget was recorded with {then}, and this run has {now}"
        if self.definition not in ("", result.definition):
            return "the model has changed since its budget was recorded"
        return ""


def setup_of(result: Result, timing: Timing) -> str:
    """The settings besides the machine that affect a time: threads, CPUs and options."""
    parts = (
        timing.threads and f"threads={timing.threads}",
        timing.cpus and f"cpus={','.join(map(str, timing.cpus))}",
        options_tag(result.changed_options),
    )
    return " ".join(part for part in parts if part)


class _File(Table):
    format: int = FORMAT
    budget: Tables[Budget] = ()


def path_of(root: Path) -> Path:
    return root / "golden" / "budgets.toml"


def read(root: Path) -> tuple[Budget, ...]:
    path = path_of(root)
    if not (path.exists() or path.is_symlink()):
        return ()
    given = read_toml(path)
    check_format(path, given.get("format", FORMAT), FORMAT)
    return _File.read(given, path).budget


def checked(project: Project) -> tuple[Budget, ...]:
    """The project's budgets. Unknown names are refused, as such a budget would never apply."""
    known = {
        "toolchain": {*toolchain_names(), *project.settings.toolchains},
        "target": {targets.SIM, *targets.BUILT_IN, *project.settings.targets},
        "framework": READERS,
    }
    found = read(project.root)
    for number, budget in enumerate(found, start=1):
        for key, names in known.items():
            for name in {label.partition("==")[0] for label in getattr(budget, key)} - names:
                where = f"{path_of(project.root)}: budget[{number}]"
                raise UsageError(f"{where}: {unknown(key, name, names)}")
    return found


@dataclass(frozen=True)
class Ruling:
    status: Status
    detail: str
    limits: dict[str, float]


def rule(
    budgets: Sequence[Budget], result: Result, timing: Timing, measured: Mapping[str, float]
) -> Ruling:
    """Judge a timing by all its budgets. For each figure, the strictest limit counts."""
    limits: dict[str, float] = {}
    for budget in budgets:
        if not budget.misfit(result, timing):
            limits |= {name: min(x, limits.get(name, x)) for name, x in budget.limits.items()}
    over = [
        f"{name} is {show(name, measured[name])}, {measured[name] / limit - 1:.0%} over "
        f"its budget of {show(name, limit)}"
        for name, limit in limits.items()
        if measured.get(name, 0) > limit
    ]
    if over:
        return Ruling(Status.SLOW, "; ".join(over), limits)
    doubts = [
        *(f"it has a budget for {n}, which was not measured" for n in limits if n not in measured),
        *(b.misfit(result, timing) for b in budgets if not b.limits.keys() <= limits.keys()),
    ]
    if not budgets:
        doubts.append("it has no budget in golden/budgets.toml")
    if doubts:
        advice = "record one with `nngate budget RUN`, or give --against or --measure-only"
        return Ruling(Status.LOST, f"{doubts[0]}: {advice}", limits)
    return Ruling(Status.PASS, "", limits)
