"""Takes one test through every stage, and judges it."""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nngate.cases.built import Trial
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.targets import Target
from nngate.errors import ExportFailed, Invalid, Lost, UsageError, one_line
from nngate.judge.baselines.baseline import Baseline, Entry, Key
from nngate.judge.compare import Judge
from nngate.judge.verdict import unexpected, verdict_of
from nngate.processes import backtrace
from nngate.results import UNWORDED, Outcome, Result, Stage, Status, Verdict
from nngate.run import canary, evidence, exporters, secrets, sim_vs_board
from nngate.run.baseline_chooser import BaselineChooser
from nngate.run.executor import Executor
from nngate.run.outcomes import with_settings
from nngate.run.racks.lookahead import Lookahead
from nngate.run.repro import repro
from nngate.run.retry import Settled, repeated
from nngate.runners.attempt import Attempt
from nngate.wording import counted
from nngate.worker import cpu

if TYPE_CHECKING:
    from nngate.run.racks.dispatch import Dispatcher
    from nngate.run.timer import Timer

_CONSOLE_LINES = 40


class Verifier:
    def __init__(
        self,
        executor: Executor,
        baselines: BaselineChooser,
        cells: Sequence[Cell],
        board_check: "Callable[[Verifier, Test], Result] | None" = None,
    ) -> None:
        """`board_check` runs the tests of a board's bring-up, if the run may have any."""
        self.executor, self.baselines, self._board_check = executor, baselines, board_check
        self._request, self._scratch = executor.request, executor.scratch
        self._on_sim_and_board = len({cell.board is None for cell in cells}) > 1

    def verify(self, test: Test) -> Result:
        if test.case.checks_a_board:
            assert self._board_check
            result = self._board_check(self, test)
        elif test.cell.board:
            result = self._on_a_board(test, test.cell.board)
        else:
            result = self._verified(test)
        return secrets.masked(result, self.executor.project)

    def _on_a_board(self, test: Test, target: Target) -> Result:
        if not target.members:
            board = self.executor.boards.named(target)
            with board.line.joined():
                return replace(self._verified(test), board=board.place)
        try:
            return self._dispatcher.result(test)
        except Lost as error:
            return self.untested(test, str(error), Stage.LOAD)

    @cached_property
    def lookahead(self) -> Lookahead:
        return Lookahead(self.executor)

    @cached_property
    def _dispatcher(self) -> "Dispatcher":
        from nngate.run.racks.dispatch import Dispatcher  # It is slow to import.

        return Dispatcher(self.executor, self._verified)

    def identity(self, cell: Cell) -> dict[str, Any]:
        """The fields of a result that say what ran it: toolchain, versions and kind of CPU."""
        label, versions = self.executor.identify(cell)
        kind = versions.pop(cpu.KEY, None) or None
        return {"toolchain": label, "versions": versions, "cpu": kind}

    def _verified(self, test: Test, once: bool = False) -> Result:
        """With `once`, there is one attempt, in a fresh worker, and no evidence is kept."""
        began = time.monotonic()
        found: dict[str, Any] = {}
        stage = Stage.LOAD if test.cell.board else Stage.CONVERT
        try:
            found |= self.identity(test.cell)
            stage = Stage.BUILD
            with ExitStack() as folders:

                def scratch() -> Path:
                    return folders.enter_context(self._scratch.folder())

                made = self.lookahead.trial(test, folders)
                trial, judge = made or self.executor.trial(test, scratch())
                definition = self.executor.kinds.of(test.case).definition(test.case, test, trial)
                trial = replace(trial, definition=definition, asks_optimised=test.asks_optimised)
                stage = Stage.CONVERT
                result = self._judge(test, trial, judge, scratch, found, once)
        except ExportFailed as error:
            result = self._not_exported(test, error, found)
        except Invalid as error:
            result = self.untested(test, str(error), stage, Status.INVALID, **found)
            if test.case.declared_invalid(test.cell.framework):
                result = replace(
                    result, verdict=Verdict.KNOWN, notes=("the fixture declares this",)
                )
        except (Lost, UsageError) as error:
            result = self.untested(test, str(error), stage, **found)
        except (OSError, MemoryError) as error:  # A full disk, say.
            why = str(error) or "it ran out of memory"
            result = self.untested(test, f"this machine failed: {why}", stage, **found)
        return replace(result, seconds=round(time.monotonic() - began, 4))

    def _not_exported(self, test: Test, error: ExportFailed, found: dict[str, Any]) -> Result:
        cell, outcome = test.cell, exporters.refusal(test.cell.framework, error)
        baseline, _ = self.baselines.choose(cell, found["toolchain"])
        key = Key(test.case.id, cell.framework.label, test.opset, test.batch, found["cpu"])
        entry = baseline.entry(key, error.definition) if baseline else None
        return self.result(
            test,
            outcome,
            verdict_of(outcome, entry),
            **found,
            definition=error.definition,
            baseline=baseline and baseline.subject.toolchain,
            listed=entry and entry.status,
        )

    def untested(
        self,
        test: Test,
        why: str,
        stage: Stage = Stage.BUILD,
        status: Status = Status.LOST,
        **found: Any,
    ) -> Result:
        return self.result(
            test, Outcome(status, stage, one_line(why, 600)), Verdict.UNTESTED, **found
        )

    @cached_property
    def _timer(self) -> "Timer":
        from nngate.run.timer import Timer

        return Timer(self.executor)

    def rivals(self, tests: Iterable[Test]) -> list[Cell]:
        """The cells of --against. Errors in that or the budgets are raised before the run."""
        cells, _ = dict.fromkeys(test.cell for test in tests if test.timed), self.executor.budgets
        for tool in (cell.toolchain for cell in cells if not cell.toolchain.facts.runs):
            raise UsageError(f"{tool.name} only compiles, so it has no latency: see its `metrics`")
        if any(cell.toolchain.emulator for cell in cells):
            raise UsageError("times under --emulator mean nothing: leave out the timed tests")
        return list(filter(None, map(self._timer.rival_of, cells))) if cells else []

    def _judge(
        self,
        test: Test,
        trial: Trial,
        judge: Judge,
        scratch: Callable[[], Path],
        found: dict[str, Any],
        once: bool,
    ) -> Result:
        runner = self.executor.runner(
            test.cell, self._timer.setup(test.cell, test.cell) if test.timed else None
        )
        opset = trial.model.opset
        baseline, _ = self.baselines.choose(test.cell, found["toolchain"])
        key = Key(test.case.id, test.cell.framework.label, opset, test.batch, found["cpu"])
        entry = baseline.entry(key, trial.definition) if baseline else None
        found |= {
            "ops": trial.model.ops,
            "opset": opset,
            "reference": trial.reference,
            "definition": trial.definition,
            "baseline": baseline and baseline.subject.toolchain,
        }

        def attempted() -> tuple[Outcome, Attempt]:
            if test.timed:
                passed = self.result(test, Outcome(Status.PASS), Verdict.OK, **found)
                outcome, attempt = self._timer.attempt(test, trial, judge, scratch, passed)
            else:
                outcome, attempt = self.executor.attempt(
                    test, trial, judge, self.lookahead.runner(test, runner), scratch()
                )
            outcome = with_settings(outcome, attempt)
            if not self._request.measure_only:
                label = found["toolchain"]
                outcome = self.executor.within_budget(test, label, trial.definition, outcome)
            return outcome, attempt

        if once:
            runner.renew()
        outcome, attempt = self._first_attempt(test.cell, attempted, entry)
        settled = Settled(outcome, attempt, verdict_of(outcome, entry), (outcome.status,))
        notes = [*trial.notes]
        if unexpected(settled.verdict) and not (
            once or (outcome.timing and outcome.timing.against)
        ):
            settled = repeated(settled, runner, attempted, entry)
            kind = found["cpu"] if "CPU" in (attempt.device or "CPU") else None
            notes += (*settled.notes, *_saturation_notes(test.cell, trial, outcome, kind))
            if baseline:
                notes += _baseline_notes(baseline, key, trial.definition)
        outcome, attempt, verdict = settled.outcome, settled.attempt, settled.verdict
        if verdict is Verdict.KNOWN and entry and entry.lacks_words(outcome):
            notes.append(UNWORDED)
        trial = self.executor.kinds.of(test.case).as_judged(trial, judge)
        found |= {"reference": trial.reference, "versions": {**found["versions"], **attempt.loaded}}
        folder = None
        try:
            if self._on_sim_and_board and attempt.outputs:
                sim_vs_board.keep(self._scratch.shared, test, attempt.outputs)
            wrong_graph = outcome.stage is Stage.EXPORT
            telling = wrong_graph or verdict not in (Verdict.OK, Verdict.FIXED, Verdict.UNTESTED)
            if telling and not once:
                folder = self._evidence(trial, outcome, attempt, scratch())
        except (OSError, MemoryError, UsageError) as error:
            notes.append(f"its evidence could not be kept: {one_line(repr(error))}")
        return self.result(
            test,
            replace(outcome, notes=(*outcome.notes, *notes)) if notes else outcome,
            verdict,
            **found,
            listed=entry and entry.status,
            unstable=entry is not None and entry.status is None,
            cpu_ops=None if attempt.cpu_ops is None else tuple(dict.fromkeys(attempt.cpu_ops)),
            optimised_ops=tuple(attempt.optimised_ops or ()) or None,
            device=attempt.device,
            console=tuple(map(one_line, attempt.console.strip().splitlines()[-_CONSOLE_LINES:])),
            attempts=settled.statuses,
            preceded_by=settled.preceded_by,
            evidence=folder and str(folder),
            repro=repro(test, self._request, settled.preceded_by),
        )

    def _first_attempt(
        self, cell: Cell, attempted: Callable[[], tuple[Outcome, Attempt]], entry: Entry | None
    ) -> tuple[Outcome, Attempt]:
        """Make an attempt, and make it again if it failed on a board that needed a reset."""
        outcome, attempt = attempted()
        suspect = (
            cell.board and canary.wont_start(outcome) and unexpected(verdict_of(outcome, entry))
        )
        try:
            cured = suspect and canary.check(self.executor, cell)
        except Lost as error:
            raise Lost(f"{error}; the case itself gave: {outcome.detail}") from error
        if cured:
            outcome, attempt = attempted()
            outcome = replace(outcome, notes=(*outcome.notes, "the board had to be reset first"))
        return outcome, attempt

    def _evidence(self, trial: Trial, outcome: Outcome, attempt: Attempt, scratch: Path) -> Path:
        """Gather the evidence in the shared folder, where the controlling process collects it."""
        folder = self._scratch.shared / f"{scratch.parent.name}-{scratch.name}"
        try:
            evidence.gather(folder, trial, attempt, outcome)
            wanted = outcome.status is Status.CRASH and self._request.backtrace
            # gdb would show the emulator's frames, not the toolchain's.
            wanted = wanted and not self._request.emulator
            if wanted and attempt.again and backtrace.available():
                launch, limits = attempt.again(), self.executor.limits
                frames = backtrace.backtrace(launch, limits, scratch, bool(outcome.signal))
                (folder / "backtrace.txt").write_text(frames, encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)  # The next test needs the room.
            raise
        return folder

    def result(self, test: Test, outcome: Outcome, verdict: Verdict, **found: Any) -> Result:
        cell = test.cell
        if "repro" not in found:
            found["repro"] = repro(test, self._request)
        if cell.board and cell.board.table.kind == "emulated":
            found["versions"] = {**found.get("versions", {}), "emulator": "QEMU"}
        planned: dict[str, Any] = {"toolchain": cell.toolchain.label, "opset": test.opset}
        return Result(
            id=test.id,
            suite=test.suite,
            case=test.case.id,
            framework=cell.framework.label,
            batch=test.batch,
            precision=cell.precision,
            target=cell.target,
            options={**cell.toolchain.options, "format": cell.format},
            changed_options=cell.toolchain.changed_options,
            verdict=verdict,
            **vars(outcome),
            **{**planned, **found},
        )


def _saturation_notes(cell: Cell, trial: Trial, outcome: Outcome, kind: str | None) -> list[str]:
    remedy, integers = cell.toolchain.facts.without_vnni, cell.precision == "int8"
    wrong = outcome.status is Status.MISMATCH and (integers or trial.model.quantised)
    if not (wrong and remedy and kind == cpu.NO_VNNI):
        return []
    return [f"this CPU has no VNNI, so sums of 8-bit products may saturate. To tell, try {remedy}"]


def _baseline_notes(baseline: Baseline, key: Key, definition: str) -> list[str]:
    """What the baseline lists for a test with an unexpected result, on each kind of CPU."""
    lines, used = baseline.lines_of(key), baseline.key_in_force(key, definition)
    toolchain = baseline.subject.toolchain
    notes = [_as_words(lines[used], toolchain, used.cpu)] if used else []
    for other, entry in lines.items():
        fits = other.cpu in (None, key.cpu)
        if entry.definition == definition and not fits:
            notes.append(
                f"the baseline has a line for another kind of CPU than {key.cpu or 'this one'}: "
                + _as_words(entry, toolchain, other.cpu)
            )
        elif entry.definition != definition and fits and (other.cpu or not used):
            tied = f" for {other.cpu}" if other.cpu else ""
            notes.append(f"the case has changed, so its baseline entry{tied} is void")
    return notes


def _as_words(entry: Entry, toolchain: str, cpu_kind: str | None) -> str:
    where = " on ".join(filter(None, [entry.seen_in or toolchain, cpu_kind]))
    if entry.status is None:
        return f"unstable in {where}"
    if entry.status is Status.PASS:
        figure = entry.signature.snr_db
        return f"passed in {where}" + ("" if figure is None else f", at {figure:.1f} dB")
    if entry.status is Status.COMPILED:
        on_cpu = counted(entry.signature.cpu_ops) or "nothing"
        return f"the baseline of {where} has it compiled, with {on_cpu} on the CPU"
    sizes = [
        f"{f.output}: {f.got or f'{f.wrong} values, by up to {f.worst:.3g}'}"
        for f in entry.signature.outputs
    ]
    parts = [f"in {where}: {entry.status} at {entry.stage}", entry.signature.cause, *sizes[:3]]
    return ", ".join(filter(None, parts))
