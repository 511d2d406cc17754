"""Builds a case and puts it through a toolchain once, without using any baseline."""

import re
import shlex
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nngate.cases.built import Trial
from nngate.cases.planned import Test
from nngate.config import tools
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.timing import TimingSetup
from nngate.config.tools import same_release
from nngate.errors import Lost, one_line
from nngate.formats.registry import FORMATS
from nngate.judge import metric_budgets
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.budgets import Budgets
from nngate.judge.compare import Judge
from nngate.kinds.pool import Kinds
from nngate.limits.choice import limits_for
from nngate.limits.runs import Runs
from nngate.processes.process import Limits
from nngate.resources import Resources
from nngate.results import Outcome, Stage, Status
from nngate.run import exporters, outcomes
from nngate.runners import metrics
from nngate.runners.adapter import AdapterRunner
from nngate.runners.attempt import Attempt, Runner
from nngate.worker import cpu


def repeats_of(test: Test, trial: Trial) -> int:
    """How often the last sample is run again on the loaded model."""
    return test.runs - 1 if len(trial.samples) < test.runs else 0


class Executor:
    def __init__(self, project: Project, request: Request, resources: Resources) -> None:
        self.project, self.request, self.resources = project, request, resources
        self.scratch, self.workers = resources.scratch, resources.workers
        self.boards = resources.boards
        self.kinds = Kinds(project, resources)
        self.frameworks = self.kinds.frameworks
        self.limits = Limits(request.timeout, request.memory_bytes)
        self._commands: dict[object, Runner] = {}  # Each asks for its version once.

    def identify(self, cell: Cell) -> tuple[str, dict[str, str]]:
        """The toolchain's label as its worker finds it, and its versions and kind of CPU."""
        tool, versions = cell.toolchain, dict(self.runner(cell).versions())
        if tool.adapter is None and cell.board is None:
            versions[cpu.KEY] = cpu.kind()
        if tool.emulator:
            versions["emulator"] = shlex.join(tool.emulator)
        found = versions.get("version")
        if found is None or (tool.version and same_release(found, tool.version)):
            return tool.label, versions
        version = re.sub(r"[^a-z0-9_.+!-]+", "-", found.lower())
        return f"{tool.name}=={version}", versions

    def runner(
        self, cell: Cell, setup: TimingSetup | None = None, seconds: float | None = None
    ) -> Runner:
        """The runner for a cell. `seconds` shortens the timeout."""
        limits = (
            replace(self.limits, seconds=min(seconds, self.limits.seconds))
            if seconds
            else self.limits
        )
        how = (cell.toolchain, cell.precision, limits)
        board = self.boards.get(cell.board) if cell.board else None
        if cell.toolchain.adapter is None:
            from nngate.runners.command.runner import CommandRunner

            key = (*how, cell.target, setup)
            return self._commands.setdefault(key, CommandRunner(*how, setup, board))
        if board:
            from nngate.runners.board import BoardRunner

            return BoardRunner(self.workers, *how, cell.converter, setup, board)
        return AdapterRunner(self.workers, *how, cell.converter, setup)

    def trial(self, test: Test, folder: Path) -> tuple[Trial, Judge]:
        """Build the test's model, and find its data and its judge. Raises Lost or Invalid."""
        if test.case.unlisted:
            raise Lost(test.case.unlisted)
        return self.kinds.of(test.case).trial(test.case, test, folder)

    def attempt(
        self, test: Test, trial: Trial, judge: Judge, runner: Runner, folder: Path
    ) -> tuple[Outcome, Attempt]:
        outcome, attempt = self._judged(test, trial, judge, runner, folder)
        if trial.model.exporter and outcome.status in (Status.MISMATCH, Status.ERROR):
            source, name = test.cell.framework, FORMATS[trial.model.format].reader
            reader = source if name == source.name else tools.reader(name, source.root)
            bounds = self.bounds(replace(test, cell=replace(test.cell, precision="fp32")), trial)
            outcome = exporters.blamed(
                outcome, source, self.frameworks.get(reader), trial, lambda x: judge(x, bounds)
            )
        return metrics.added(outcome, attempt), attempt

    def within_budget(self, test: Test, label: str, definition: str, outcome: Outcome) -> Outcome:
        """The outcome, held against the budgets for its metrics. `label` is the toolchain's."""
        if not (self.budgets.all and outcome.status.is_success):
            return outcome
        own = self.budgets.for_test(test, [label])
        return metric_budgets.ruled(outcome, own, test.cell.toolchain.options_tag, definition)

    @cached_property
    def budgets(self) -> Budgets:
        return Budgets(self.project, of_metrics=True)

    def _judged(
        self, test: Test, trial: Trial, judge: Judge, runner: Runner, folder: Path
    ) -> tuple[Outcome, Attempt]:
        repeated = replace(trial, repeats=repeats_of(test, trial))
        attempt = runner.attempt(repeated, folder, test.case.id)
        if attempt.failure is None and Stage.RUN not in runner.stages:
            return outcomes.of_compiled(attempt, test.cell.precision, trial), attempt
        bounds = self.limited(test, trial, attempt)
        if attempt.failure is None:
            outcome = outcomes.of_answers(attempt, judge, bounds)
            if outcome.status is Status.PASS:
                outcome = outcomes.in_precision(outcome, test.cell.precision, trial, attempt)
            told = attempt.latency_ms
            return replace(outcome, latency_ms=told) if told else outcome, attempt
        outcome = outcomes.of_failure(
            trial, attempt, judge, bounds, self.limits.memory, test.cell.board is not None
        )
        if trial.model.doubt and outcome.status in (Status.ERROR, Status.UNSUPPORTED):
            detail = one_line(f"{test.cell.framework.label}: {trial.model.doubt}")
            notes = (f"the toolchain refused it too: {outcome.detail}",)
            return Outcome(Status.INVALID, Stage.BUILD, detail, notes=notes), attempt
        return outcome, attempt

    def limited(self, test: Test, trial: Trial, attempt: Attempt) -> Bounds:
        """The bounds, with the limits from the exact result or a control. An override is final."""
        bounds = self.bounds(test, trial)
        limits = limits_for(self.runs(test, trial), test.cell, attempt.scheme)
        if limits is None or bounds.reason:
            return bounds
        attempt.limits_failed = limits.failed
        return replace(bounds, refine=limits)

    def runs(self, test: Test, trial: Trial) -> Runs:
        return Runs(self.frameworks, self.scratch, test.cell.framework, trial)

    def bounds(self, test: Test, trial: Trial) -> Bounds:
        """The flat row, with the overrides that apply."""
        cell, case = test.cell, test.case
        tolerances = (*trial.tolerances, *case.tolerances, *self.project.settings.tolerance)
        overrides = [
            t for t in tolerances if t.applies(case.id, cell.toolchain.name, cell.precision)
        ]
        return bounds_for(cell.precision, trial, overrides)
