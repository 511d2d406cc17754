"""golden/budgets.toml: how long a model may take, and how much of other resources."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from nngate.cases.case import CHECK
from nngate.cases.planned import Test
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
from nngate.units import parse_duration, parse_metric, parse_size

FORMAT = 1
FIGURES = ("p50", "p90", "p99", "mean", "first_run", "load", "convert", "memory", "artifact")

_USUAL = ("cycles", "sram_bytes", "flash_bytes", "arena_bytes", "fallbacks")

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
    metrics: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _metrics_are_in_their_table(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if name := next((each for each in _USUAL if key in (each, each.split("_")[0])), ""):
                raise ValueError(f"{key} is a metric: write metrics.{name}")
        return given

    @field_validator("metrics", mode="before")
    @classmethod
    def _in_their_units(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("it is a table, such as metrics = { cycles = 50000 }")
        try:
            return {name.lower(): parse_metric(name.lower(), x) for name, x in given.items()}
        except UsageError as error:
            raise ValueError(str(error)) from error

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not (self.limits or self.metrics):
            raise ValueError(f"a budget needs one of {', '.join(FIGURES)}, metrics")
        return self

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name in FIGURES if (limit := getattr(self, name))}

    def is_for(self, test: Test, cases: Collection[str], toolchains: Collection[str]) -> bool:
        cell = test.cell
        frameworks = {cell.framework.label, cell.framework.name}
        return (
            any(name in toolchains for name in self.toolchain)
            and cell.precision in (self.precision or [cell.precision])
            and cell.target in (self.target or [cell.target])
            and not frameworks.isdisjoint(self.framework or frameworks)
            and (test.batch or 1) in self.batch
            and any(matches(case, os.path.normpath(glob)) for case in cases for glob in self.case)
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


def _checked(project: Project, of_metrics: bool) -> list[Budget]:
    """The budgets of one kind. Unknown names are refused, as such a budget would never apply."""
    known = {
        "toolchain": {*toolchain_names(), *project.settings.toolchains},
        "target": {targets.SIM, *targets.BUILT_IN, *project.settings.targets},
        "framework": READERS,
    }
    numbered = enumerate(read(project.root), start=1)
    found = {n: each for n, each in numbered if (each.metrics if of_metrics else each.limits)}
    for number, budget in found.items():
        for key, names in known.items():
            for name in {label.partition("==")[0] for label in getattr(budget, key)} - names:
                where = f"{path_of(project.root)}: budget[{number}]"
                raise UsageError(f"{where}: {unknown(key, name, names)}")
    return list(found.values())


class Budgets:
    """A project's budgets for metrics, or else those for timed tests."""

    def __init__(self, project: Project, of_metrics: bool) -> None:
        self._root, self.all = project.root, _checked(project, of_metrics)

    def for_test(self, test: Test, labels: Sequence[str | None]) -> list[Budget]:
        """The budgets of the first of `labels` that has any, or else of the table's `baseline`."""
        cases = {os.path.normpath(test.case.id)}
        if test.case.suite == CHECK:
            cases.add(os.path.relpath(Path(test.case.id).absolute(), self._root))
        for label in filter(None, (*labels, test.cell.toolchain.table.baseline)):
            names = {label, split_label(label)[0]}
            if own := [each for each in self.all if each.is_for(test, cases, names)]:
                return own
        return []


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
