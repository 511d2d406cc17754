"""Builds a case, and puts it through a toolchain once. No baseline has a say here."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from nngate.cases.built import Trial
from nngate.cases.case import FileCase, ModelCase, NodeCase, NodeCases, OpCase
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.timing import TimingSetup
from nngate.config.tools import same_release
from nngate.errors import Lost, one_line
from nngate.frameworks.pool import Frameworks
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import Judge, compare_trial
from nngate.kinds import node_cases
from nngate.kinds.file.user_models import UserModels
from nngate.kinds.model import models
from nngate.kinds.model.networks import Network
from nngate.kinds.op import op_cases
from nngate.processes.process import Limits
from nngate.resources import Resources
from nngate.results import Outcome, Stage, Status
from nngate.run import outcomes
from nngate.runners.adapter import AdapterRunner
from nngate.runners.attempt import Attempt, Runner


class Executor:
    def __init__(self, project: Project, request: Request, resources: Resources) -> None:
        self.project, self.request, self.resources = project, request, resources
        self.scratch, self.workers = resources.scratch, resources.workers
        self.boards = resources.boards
        self.frameworks = Frameworks(self.workers, self.scratch)
        self.user_models = UserModels(self.frameworks, self.scratch)
        self.limits = Limits(request.timeout, request.memory_bytes)
        self._commands: dict[object, Runner] = {}  # Each asks for its version once.

    def identify(self, cell: Cell) -> tuple[str, dict[str, str]]:
        """The toolchain's label as its worker finds it, and every version that the worker names."""
        tool, versions = cell.toolchain, self.runner(cell).versions()
        found = versions.get("version")
        if found is None or (tool.version and same_release(found, tool.version)):
            return tool.label, versions
        version = re.sub(r"[^a-z0-9_.+!-]+", "-", found.lower())
        return f"{tool.name}=={version}", versions

    def runner(
        self, cell: Cell, setup: TimingSetup | None = None, seconds: float | None = None
    ) -> Runner:
        """`seconds` shortens the timeout."""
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
        match test.case:
            case NodeCase() as case:
                trial = node_cases.trial(case, test.cell.framework, folder)
            case OpCase() as case:
                trial = op_cases.trial(
                    self.frameworks.get(test.cell.framework), self.project, case, test, folder
                )
            case ModelCase() as case:
                return models.trial(Network(self.project, case), self.frameworks, test)
            case FileCase() as case:
                judge = self.user_models.judge(case, test.cell)
                return judge.trial, judge
            case NodeCases() as case:
                raise Lost(case.unlisted)
            case _:
                raise TypeError(test.case)
        return trial, partial(compare_trial, trial)

    def attempt(
        self, test: Test, trial: Trial, judge: Judge, runner: Runner, folder: Path
    ) -> tuple[Outcome, Attempt]:
        repeats = test.runs - 1 if len(trial.samples) < test.runs else 0
        attempt = runner.attempt(replace(trial, repeats=repeats), folder, test.case.id)
        bounds = self.bounds(test, trial)
        if attempt.failure is None and Stage.RUN not in runner.stages:
            detail = f"{test.cell.toolchain.name} converts it and cannot run it: nothing is judged"
            return Outcome(Status.LOST, Stage.RUN, detail), attempt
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

    def bounds(self, test: Test, trial: Trial) -> Bounds:
        cell, case = test.cell, test.case
        tolerances = (*trial.tolerances, *case.tolerances, *self.project.settings.tolerance)
        overrides = [
            t for t in tolerances if t.applies(case.id, cell.toolchain.name, cell.precision)
        ]
        return bounds_for(cell.precision, trial, overrides)
