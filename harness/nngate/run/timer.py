"""Times a model whose outputs have been checked, and judges the times."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nngate.boards import survey
from nngate.boards.survey import Survey
from nngate.cases.built import Trial
from nngate.cases.planned import Test
from nngate.config import matrix, tools
from nngate.config.matrix import Cell
from nngate.config.timing import TimingSetup
from nngate.errors import Lost
from nngate.judge import budgets, latency
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import Judge, compare
from nngate.results import Comparison, Outcome, Result, Stage, Status, Timing
from nngate.run.executor import Executor
from nngate.runners import artifacts
from nngate.runners.attempt import Attempt, Sampled
from nngate.units import parse_cpus
from nngate.worker.timing import Sampling

# Short, so that both releases meet the same burst of noise.
_ONE_ROUND = Sampling(warmup=0.02, seconds=0.1, runs=5)


@dataclass
class FailedWhileTimed(Exception):
    """The model failed while it was being timed."""

    outcome: Outcome
    attempt: Attempt


@dataclass(frozen=True)
class Contender:
    """A model that has been converted for a cell, and has given the right outputs there."""

    cell: Cell
    label: str
    trial: Trial
    checked: Attempt

    def time_once(self, how: Sampling) -> Sampled:
        """Reload the model and time it. Its outputs must match those that were checked."""
        assert self.checked.revisit
        again, model = self.checked.revisit(how), self.trial.model
        if again.failure:
            raise FailedWhileTimed(_while_timed(again.failure), again)
        before = dict(zip((p.name for p in model.outputs), self.checked.outputs[0], strict=False))
        bounds = bounds_for(self.cell.precision, self.trial)
        outcome = compare(before, again.outputs[0], bounds, model.random)
        if outcome.status is not Status.PASS:
            raise FailedWhileTimed(_while_timed(outcome), again)
        if not again.sampled or min(again.sampled.milliseconds, default=0) <= 0:
            raise Lost(f"{self.label} reported no time above zero: see its `timings`")
        return again.sampled


def _while_timed(failure: Outcome) -> Outcome:
    return replace(failure, detail=f"right at first, and as it was timed: {failure.detail}")


class Timer:
    def __init__(self, executor: Executor) -> None:
        project, request, table = (
            executor.project,
            executor.request,
            executor.project.settings.latency,
        )
        self._executor, self._request, self._table = executor, request, table
        self._cpus = parse_cpus(request.cpus) if request.cpus else tuple(sorted(set(table.cpus)))
        self._rival = tools.toolchain(request.against, project) if request.against else None
        self._budgets = budgets.Budgets(project, of_metrics=False)

    def rival_of(self, cell: Cell) -> Cell | None:
        """The same cell, with the toolchain of --against."""
        return matrix.with_toolchain(cell, self._rival) if self._rival else None

    def setup(self, cell: Cell, candidate: Cell) -> TimingSetup:
        """The timing setup for `cell`, which is `candidate` itself or the result of `rival_of`."""
        tool, asked = cell.toolchain, self._request.threads or self._table.threads
        if asked and not tool.takes_threads:
            raise Lost(f"{tool.name} has no setting for its threads")
        # Threads that wait for each other make most of a shared machine's noise.
        single = self._rival and self._rival.takes_threads and candidate.toolchain.takes_threads
        # By default, a runtime also counts the CPUs that it may not use.
        threads = asked or tool.options.get("threads") or len(self._cpus) or int(bool(single))
        role = "candidate" if cell is candidate else "reference"
        return TimingSetup(role, threads * tool.takes_threads, self._cpus)

    def attempt(
        self, test: Test, trial: Trial, judge: Judge, scratch: Callable[[], Path], passed: Result
    ) -> tuple[Outcome, Attempt]:
        """Run `Executor.attempt`, then time the model. `passed` selects the budgets."""

        def checked(cell: Cell) -> tuple[Outcome, Contender]:
            runner = self._executor.runner(cell, self.setup(cell, test.cell))
            runner.renew()  # Memory left by earlier cases would count as this one's.
            own, label = replace(test, cell=cell), self._executor.identify(cell)[0]
            outcome, attempt = self._executor.attempt(own, trial, judge, runner, scratch())
            return outcome, Contender(cell, label, trial, attempt)

        (outcome, own), rival = checked(test.cell), None
        if outcome.status is not Status.PASS:
            return outcome, own.checked
        if cell := self.rival_of(test.cell):
            theirs, rival = checked(cell)
            if theirs.status is not Status.PASS:
                raise Lost(f"the reference, {rival.label}, gives {theirs.status}: {theirs.detail}")
        try:
            timed = self._measure(test, own, rival, passed)
        except FailedWhileTimed as failed:
            return failed.outcome, failed.attempt
        right = {
            name: getattr(outcome, name) for name in ("signature", "metrics", "resources", "notes")
        }
        return replace(timed, **right), own.checked

    def _measure(
        self, test: Test, own: Contender, rival: Contender | None, found: Result
    ) -> Outcome:
        table, before = self._table, self._survey(own.cell)
        comparison = None
        if rival:
            sampled, comparison = self._compared(own, rival)
        else:
            requests = sorted(set(self._request.requests or table.requests))
            sampled = own.time_once(Sampling(table.warmup, table.seconds, table.runs, requests))
        after = self._survey(own.cell)
        timing = replace(
            _timing(own, sampled, found),
            machine=self._machine(own.cell, after, found),
            threads=self.setup(own.cell, own.cell).threads or None,
            cpus=self._cpus,
            conditions={"before": before.conditions(), "after": after.conditions()},
            throttled=survey.throttling(before, after),
            against=comparison,
        )
        latency_ms = sampled.reported or latency.summarised(sampled.milliseconds)
        outcome = Outcome(Status.PASS, latency_ms=latency_ms, timing=timing)
        if self._request.measure_only:
            return outcome
        if comparison:
            status, detail = _ruling(comparison)
        else:
            measured = latency.figures(latency_ms, timing)
            its = self._budgets.for_test(test, [found.toolchain, found.baseline])
            ruling = budgets.rule(its, found, timing, measured)
            status, detail = ruling.status, ruling.detail
            outcome = replace(outcome, timing=replace(timing, budget=ruling.limits))
        if status is Status.SLOW and timing.throttled:  # Then the toolchain may be blameless.
            status, detail = Status.LOST, f"it was throttled ({timing.throttled}): {detail}"
        if status is Status.PASS:
            return outcome
        return replace(outcome, status=status, stage=Stage.RUN, detail=detail)

    def _compared(self, own: Contender, rival: Contender) -> tuple[Sampled, Comparison]:
        limit, ratios = self._request.slowdown_limit, []
        ours: list[Sampled] = []
        theirs: list[Sampled] = []

        def time_rival() -> None:
            try:
                theirs.append(rival.time_once(_ONE_ROUND))
            except FailedWhileTimed as failed:
                raise Lost(f"the reference, {rival.label}: {failed.outcome.detail}") from failed

        turns: list[Callable[[], None]] = [
            lambda: ours.append(own.time_once(_ONE_ROUND)),
            time_rival,
        ]
        for number in range(self._table.rounds):
            for turn in turns[:: -1 if number % 2 else 1]:
                turn()
            ratios.append(ours[-1].quartile / theirs[-1].quartile)
            interval = latency.median_interval(ratios)
            if interval and not interval[0] <= limit < interval[1]:
                break
        assert interval
        middle, usual = (
            statistics.median(ratios),
            statistics.median(Sampled.joined(theirs).milliseconds),
        )
        return Sampled.joined(ours), Comparison(
            rival.label, middle, *interval, limit, len(ratios), usual
        )

    def _survey(self, cell: Cell) -> Survey:
        if cell.board is None:
            return survey.of_host()
        board = self._executor.boards.get(cell.board)
        return board.with_connection(lambda: survey.take(board.connection))

    def _machine(self, cell: Cell, found: Survey, result: Result) -> str:
        device = result.versions.get("device", found.cpu)
        words = found.kind + f", with {device}" * (not found.cpu.startswith(device))
        emulated = cell.board and cell.board.table.kind == "emulated"
        return f"{words}, emulated on {survey.of_host().kind}" if emulated else words


def _ruling(found: Comparison) -> tuple[Status, str]:
    if found.high <= found.limit:
        return Status.PASS, ""
    words = f"it takes {found.describe()}, and may take {found.limit:g}"
    if found.low > found.limit:
        return Status.SLOW, words
    return Status.LOST, f"still undecided after {found.rounds} rounds: {words}"


def _timing(own: Contender, sampled: Sampled, found: Result) -> Timing:
    def milliseconds(seconds: float | None) -> float | None:
        return None if seconds is None else round(seconds * 1000, 4)

    checked = own.checked
    first: Any = next(iter(own.trial.samples[0].inputs.values()), None)
    shape: Sequence[int] = getattr(first, "shape", ())
    items = found.batch or (shape[0] if len(shape) > 1 else 1)
    rates = {1: 1000 / statistics.fmean(sampled.milliseconds), **sampled.runs_per_second}
    return Timing(
        samples_ms=tuple(float(f"{each:.5g}") for each in sampled.milliseconds),
        convert_ms=milliseconds(checked.spent.get(Stage.CONVERT)),
        load_ms=milliseconds(checked.spent.get(Stage.LOAD)),
        first_run_ms=milliseconds(next(iter(checked.seconds), None)),
        throughput={count: round(rate * items, 3) for count, rate in rates.items()},
        peak_memory=sampled.memory,
        artifact_size=artifacts.size(own.trial.model, checked.folder),
    )
