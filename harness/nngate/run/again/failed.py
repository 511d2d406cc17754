"""Plans the tests that failed the gate in an earlier run, from each result's own command."""

import argparse
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nngate.cases.planned import Test
from nngate.config.matrix import Cell, Matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.tools import split_label
from nngate.errors import UsageError
from nngate.judge.baselines.baseline import Key
from nngate.report.stored import StoredRun, read_idle
from nngate.report.summary import ONLY_FAILED
from nngate.resources import Resources
from nngate.results import Result, Verdict
from nngate.run.plan import Planner

_NUMBERS = {"opset": int, "batch": int, "threads": int, "requests": int, "timeout": float}
_AXES = ("framework", "toolchain", "target", "precision", "opset", "batch", "emulator")
_OF_ONE_TEST = ("suite", "case", *_AXES)


def failures_in(run: StoredRun) -> list[Result]:
    """Those that failed, and those with no result, which kept the gate from passing too."""
    strict = run.about.strict
    return [r for r in run.results if r.fails_gate(strict) or r.verdict is Verdict.UNTESTED]


def remarks_on(run: StoredRun) -> list[str]:
    failures = failures_in(run)
    flaky = sum(result.verdict is Verdict.FLAKY for result in failures)
    return [
        f"{ONLY_FAILED} {run.path}: {len(failures)} of its {len(run.results)} tests",
        *[f"{flaky} of them were flaky there, so a pass here does not clear them"] * bool(flaky),
        *[f"{run.path}: {run.gap}"] * bool(run.gap),
    ]


def request_of(result: Result) -> Request:
    """The options of the result's `nngate run` command, without the cases that ran before it."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("suite", nargs="*")
    for field in (each for each in fields(Request) if each.name != "suite"):
        how: dict[str, Any] = {"type": _NUMBERS.get(field.name, str)}
        if isinstance(field.default, tuple):
            how["action"] = "append"
        elif isinstance(field.default, bool):
            how = {"action": "store_true"}
        parser.add_argument(f"--{field.name.replace('_', '-')}", default=None, **how)
    try:
        words = shlex.split(result.repro)
        given, rest = parser.parse_known_args(words[2:])
    except (ValueError, argparse.ArgumentError) as error:
        raise UsageError(f"{result.id}: its command cannot be read: {error}") from error
    if rest or words[:2] != ["nngate", "run"]:
        raise UsageError(f"{result.id}: it has no command of `nngate run`: {result.repro}")
    request = Request.of(vars(given))
    return replace(request, case=(result.case,)) if request.case else request


def with_earlier_options(
    request: Request, earlier: Sequence[Request], cells: Iterable[Cell]
) -> Request:
    """Add the options that hold for a whole run, such as --timeout, where none is given now."""
    options = {k: v for each in earlier for k, v in each.given(but=_OF_ONE_TEST).items()}
    labels = tuple(dict.fromkeys(label for each in earlier for label in each.baseline))
    if len(labels) > 1:  # Some are for toolchains that had no failure.
        names = {name for cell in cells for name in (cell.toolchain.name, cell.toolchain.kind)}
        options["baseline"] = tuple(each for each in labels if split_label(each)[0] in names)
    return Request(**{**options, **request.given()})


class FailedPlanner:
    """Answers as a Planner does. It has one for each set of options that the failures need."""

    def __init__(
        self, project: Project, request: Request, resources: Resources, failures: Sequence[Request]
    ) -> None:
        """An axis that `request` names, such as another release, replaces that of each failure."""
        named = {name: value for name, value in request.given().items() if name in _AXES}
        cases: dict[Request, list[str]] = defaultdict(list)
        for each in failures:
            cases[replace(each, case=(), **named)] += each.case
        self._planners = [
            Planner(project, replace(each, case=tuple(dict.fromkeys(ids))), resources)
            for each, ids in cases.items()
        ]
        cells = dict.fromkeys(cell for each in self._planners for cell in each.matrix.cells)
        self.matrix = Matrix(tuple(cells), ())
        self.all_suites = self.suites = self._planners[0].all_suites

    def check_suite(self, suite: str) -> None:
        self._planners[0].check_suite(suite)

    def tests(self, suite: str) -> list[Test]:
        return list({t.id: t for each in self._planners for t in each.tests(suite)}.values())

    def shard(self, narrowed: str) -> None:
        return None

    def exists(self, key: Key) -> bool:
        return True

    def idle_filters(self, suites: Iterable[str]) -> list[str]:
        every = list(suites)
        return [message for each in self._planners for message in each.idle_filters(every)]

    def left_out(self, planned: Sequence[Test]) -> list[str]:
        return []


def read_source(path: Path, out: Path) -> StoredRun:
    if path.resolve() == out.resolve():
        raise UsageError(f"{path} would be overwritten: choose another --out")
    return read_idle(path)
