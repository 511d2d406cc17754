"""The steps (rungs) of a board's bring-up. A step runs only if all earlier ones pass."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from filelock import FileLock

from nngate.boardcheck import health
from nngate.boards.board import Board, BoardDown
from nngate.cache import digest
from nngate.cases import tensorfile
from nngate.cases.built import Trial
from nngate.cases.case import RUNGS, ModelCase, RecordedCase, Rung
from nngate.cases.load import load_cases
from nngate.cases.planned import Test
from nngate.errors import Invalid, Lost, unknown
from nngate.judge.baselines.baseline import Entry, Key
from nngate.judge.verdict import verdict_of
from nngate.processes.process import clock
from nngate.results import Outcome, Result, Stage, Status, Verdict
from nngate.run.verifier import Verifier
from nngate.runners.attempt import Attempt
from nngate.runners.failures import ended

_REPEATS, _SOAK_REPEATS = 100, 10
_ADVICE = {
    "reachable": "check the cable, the address and the login, with plain ssh or adb first",
    "system": "cool the board, or make room on it",
    "runtime": "put Python 3.7 or later, NumPy and the runtime on it, or name them with `python`",
    "transfer": "suspect the storage, the memory, the cable or the power supply",
    "one-op": "the runtime starts and cannot compute: see its driver and that device's permissions",
    "op-families": "run the same case on sim: if it passes there, it is the board's runtime",
    "models": "small cases work, so suspect the memory or the power supply",
    "repeatable": "suspect the power supply, a clock set too high, or a race in the runtime",
    "soak": "suspect the cooling, or a leak in the runtime",
}
_HOST_ADVICE = "this failed on the host, and says nothing of the board: run the same case on sim"


@dataclass
class _Round:
    """One attempt at the repeated model, with its outputs and its failure, if any."""

    attempt: Attempt
    failure: Outcome | None
    answers: list[bytes] = field(default_factory=list)
    notes: tuple[str, ...] = ()


class Ladder:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self._executor = verifier, verifier.executor

    def climb(self, test: Test, rung: Rung) -> Result:
        """The rung's result. Each rung runs once per run, in the first process to need it."""
        for step in RUNGS[: RUNGS.index(rung.step) + 1]:
            own = replace(test, case=rung.at_step(step))
            file = self._executor.scratch.shared / f"rung-{digest(own.id)}.json"
            with FileLock(file.with_suffix(".lock")):
                if not file.exists():
                    file.write_text(self._result(own, rung, step).to_json(), encoding="utf-8")
            result = Result.from_json(file.read_bytes())
            if step != rung.step and result.status is not Status.PASS:
                why = f"not tried, as {result.case} is broken: {result.detail}"
                return self._verifier.untested(test, why, Stage.LOAD)
        return result

    def _result(self, test: Test, rung: Rung, step: str) -> Result:
        assert test.cell.board
        began, verifier = time.monotonic(), self._verifier
        try:
            if step in ("one-op", "op-families", "models"):
                result = self._cases(test, rung.cases[step])
            else:
                outcome = self._check(step, test, rung, self._executor.boards.get(test.cell.board))
                result = verifier.result(test, outcome, verdict_of(outcome, None))
        except (Lost, Invalid) as error:
            result = verifier.untested(test, str(error), Stage.LOAD)
        except OSError as error:  # A full disk, say.
            result = verifier.untested(test, f"this machine failed: {error}")
        if step not in RUNGS[:2]:
            with suppress(Lost):
                result = replace(result, **verifier.identity(test.cell))
        on_host = result.stage in (Stage.BUILD, Stage.CONVERT)
        words = _HOST_ADVICE if on_host else _ADVICE[step]
        advice = [f"advice: {words}"] * (result.status is not Status.PASS)
        return replace(
            result, notes=(*result.notes, *advice), seconds=round(time.monotonic() - began, 4)
        )

    def _check(self, step: str, test: Test, rung: Rung, board: Board) -> Outcome:
        if step == "repeatable":
            return self._repeatable(test, rung)
        if step == "soak":
            return self._soak(test, rung, board)
        tool = test.cell.toolchain
        if step == "runtime":
            versions = self._executor.identify(test.cell)[1]
            if tool.facts.runtime:  # Its library may tell its version only once a model is loaded.
                first = self._tests(test, rung.cases["one-op"])[0]
                versions |= self._verifier.verify(first).versions
            notes = board.with_connection(lambda: health.runtime_fits(board, tool, versions))
        else:
            check = {
                "reachable": health.reachable,
                "system": health.system,
                "transfer": health.transfer,
            }
            notes = board.with_connection(lambda: check[step](board))
        return Outcome(Status.PASS, notes=tuple(notes))

    def _tests(self, test: Test, ids: Sequence[str]) -> list[Test]:
        cell, loaded = test.cell, load_cases(self._executor.project, ids.__contains__).cases
        known = {case.id: case for case in loaded if isinstance(case, RecordedCase)}
        if missing := [name for name in ids if name not in known]:
            raise Lost(unknown("case", missing[0], known)[:200])
        cases = [known[name] for name in ids]
        opset = cell.default_opset
        tests = [
            # One run each: a later rung looks for outputs that change between runs.
            Test(case, cell, opset, 1 if isinstance(case, ModelCase) else None, runs=1)
            for case in cases
            if cell.framework.name in case.frameworks and cell.precision in case.precisions
        ]
        if not tests:
            raise Lost(f"the rung has no case for {cell.framework.name} in {cell.precision}")
        return tests

    def _cases(self, test: Test, ids: Sequence[str]) -> Result:
        """Run the rung's cases. Known failures and refusals on the host are not counted."""
        passed, skipped = [], []
        for each in self._tests(test, ids):
            found = self._verifier.verify(each)
            refused = (
                found.stage is Stage.CONVERT
                and found.verdict is Verdict.NEW
                and {found.status, *found.attempts} <= {Status.UNSUPPORTED, Status.ERROR}
            )
            if found.verdict in (Verdict.OK, Verdict.FIXED):
                passed.append(found.case)
            elif refused or found.verdict is Verdict.KNOWN:
                skipped.append(f"not counted: {found.case}: {found.status} at {found.stage}")
            else:
                detail = f"{found.case}: {found.detail}"
                return replace(
                    found,
                    id=test.id,
                    suite=test.case.suite,
                    case=test.case.id,
                    detail=detail,
                    # A rung has one entry in a baseline, whichever case broke it.
                    opset=test.opset,
                    batch=test.batch,
                    definition="",
                )
        if not passed:
            raise Lost(f"none of its cases could be tried: {skipped[0]}")
        outcome = Outcome(Status.PASS, notes=(f"passed: {', '.join(passed)}", *skipped))
        return self._verifier.result(test, outcome, Verdict.OK)

    def _rounds(self, test: Test, rung: Rung, repeats: int) -> Iterator[_Round]:
        """Yield attempts forever. Each runs one input `repeats` times and judges the outputs."""
        own, executor = self._tests(test, rung.cases["soak"])[0], self._executor
        with executor.scratch.folder() as scratch:
            once, judge = executor.trial(own, scratch)
            listed = self._listed_mismatch(own, once)
            trial = replace(
                once,
                samples=once.samples * repeats,
                calibration=once.calibration or (once.samples[0].inputs,),
            )
            for earlier in itertools.count(0, repeats):
                with executor.scratch.folder() as folder:
                    attempt = executor.runner(own.cell).attempt(trial, folder, own.case.id)
                found = _Round(attempt, attempt.failure)
                answers = () if attempt.failure else attempt.outputs
                for number, answer in enumerate(answers, start=earlier + 1):
                    found.answers.append(tensorfile.pack({"y": list(answer)}))
                    if found.answers[-1] in found.answers[:-1]:
                        continue
                    outcome = judge([answer], executor.limited(own, once, attempt))
                    if outcome.status is Status.PASS:
                        continue
                    if not (listed and listed.covers(outcome)):
                        detail = f"{own.case.id}: answer {number} is wrong: {outcome.detail}"
                        found.failure = replace(outcome, detail=detail)
                        break
                    found.notes = (f"{own.case.id} is wrong, and no worse than its baseline says",)
                yield found

    def _listed_mismatch(self, test: Test, trial: Trial) -> Entry | None:
        """The baseline's entry, if it records a mismatch. An unstable entry gives None."""
        ran = self._verifier.identity(test.cell)
        baseline, _ = self._verifier.baselines.choose(test.cell, ran["toolchain"])
        key = Key(
            test.case.id, test.cell.framework.label, trial.model.opset, test.batch, ran["cpu"]
        )
        entry = baseline.entry(key, trial.definition) if baseline else None
        return entry if entry and entry.status is Status.MISMATCH else None

    def _repeatable(self, test: Test, rung: Rung) -> Outcome:
        found = next(self._rounds(test, rung, _REPEATS))
        if found.failure:
            return found.failure
        if odd := sum(answer != found.answers[0] for answer in found.answers):
            return Outcome(
                Status.MISMATCH, Stage.COMPARE, f"{odd} of {_REPEATS} answers differ from the first"
            )
        return Outcome(Status.PASS, notes=(f"{_REPEATS} answers, alike to the bit", *found.notes))

    def _soak(self, test: Test, rung: Rung, board: Board) -> Outcome:
        def read(attempt: Attempt) -> health.Reading:
            board.stage = Stage.RUN  # A board that goes down between two rounds fails the soak too.
            return health.reading(board, attempt.seconds, attempt.latency_ms)

        readings: list[health.Reading] = []
        deadline, suspensions = clock().now() + board.target.table.soak, clock().suspensions()
        for found in self._rounds(test, rung, _SOAK_REPEATS):
            if found.failure:
                return found.failure
            try:
                reading = board.with_connection(partial(read, found.attempt))
            except BoardDown as down:
                return ended(down.stage, down.how, "")
            before, suspensions = suspensions, clock().suspensions()
            if suspensions == before:  # Otherwise its times may include the suspension.
                readings.append(reading)
            if clock().now() > deadline and len(readings) >= health.FEWEST_READINGS:
                break
        outcome = health.soaked(readings)
        return replace(outcome, notes=(*outcome.notes, *found.notes))
