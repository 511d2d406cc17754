"""Keeps a worker on this host busy: it runs the next small test while the last one is judged.

The tests still reach the one worker one at a time, and in their order.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from nngate.cases.built import Trial
from nngate.cases.planned import Test
from nngate.errors import Invalid, Lost, UsageError
from nngate.judge.compare import Judge
from nngate.results import Stage
from nngate.run.executor import Executor, repeats_of
from nngate.runners.adapter import AdapterRunner
from nngate.runners.attempt import Attempt, Runner
from nngate.runners.early import EarlyAttempt


@dataclass(frozen=True)
class _Ready:
    test: Test
    trial: Trial
    judge: Judge
    attempt: EarlyAttempt
    folders: ExitStack


class Lookahead:
    def __init__(self, executor: Executor) -> None:
        self.coming: Test | None = None  # The test after the one that is verified next, if sure.
        self._executor = executor
        self._ready: _Ready | None = None
        self._current: _Ready | None = None

    def trial(self, test: Test, folders: ExitStack) -> tuple[Trial, Judge] | None:
        """The test's trial, if it was made ahead. `folders` takes over its files."""
        if self._ready is None or self._ready.test is not test:
            return None
        self._current, self._ready = self._ready, None
        folders.enter_context(self._current.folders)
        return self._current.trial, self._current.judge

    def runner(self, test: Test, runner: Runner) -> Runner:
        """The runner for an attempt. Only a test's first can overlap with others."""
        if self.coming is None and self._current is None:
            return runner
        return _Overlapping(self, test, runner)

    def attempt(self, test: Test, runner: Runner, trial: Trial, folder: Path) -> Attempt:
        own, self._current = self._current, None
        early = own.attempt if own and own.test is test else None
        if early:
            early.send()
        coming, self.coming = self.coming, None
        if (
            coming
            and coming is not test
            and coming.cell == test.cell
            and not (test.timed or self._ready)
        ):
            self._ready = self._made_ready(coming, runner)
        attempt = early.result() if early else runner.attempt(trial, folder, test.case.id)
        if self._ready and attempt.ended_cleanly:
            self._ready.attempt.send()
        return attempt

    def _made_ready(self, test: Test, runner: Runner) -> _Ready | None:
        executor = self._executor
        is_plain = type(runner) is AdapterRunner and runner.takes_one_request
        if test.timed or not (is_plain and executor.kinds.of(test.case).is_ready_made):
            return None
        assert isinstance(runner, AdapterRunner)
        with ExitStack() as folders:
            try:
                model, own = (folders.enter_context(executor.scratch.folder()) for _ in range(2))
                trial, judge = executor.trial(test, model)
                run = replace(trial, repeats=repeats_of(test, trial))
                attempt = EarlyAttempt(runner, run, own, test.case.id)
            except (Lost, Invalid, UsageError, OSError):  # The test meets it again in its turn.
                return None
            return _Ready(test, trial, judge, attempt, folders.pop_all())


@dataclass(frozen=True)
class _Overlapping:
    lookahead: Lookahead
    test: Test
    runner: Runner

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.runner.stages

    def versions(self) -> dict[str, str]:
        return self.runner.versions()

    def renew(self) -> None:
        self.runner.renew()

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt:
        return self.lookahead.attempt(self.test, self.runner, trial, folder)
