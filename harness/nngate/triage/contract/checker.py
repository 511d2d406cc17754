"""Puts the probes through a toolchain, and says what is wrong."""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path

from nngate.cases.built import Sample, Trial
from nngate.cases.case import OpCase
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.errors import Invalid, Lost
from nngate.frameworks.spelling import NoSpelling
from nngate.judge.compare import compare_trial
from nngate.results import Outcome, Stage, Status
from nngate.run.executor import Executor
from nngate.run.outcomes import with_settings
from nngate.runners.attempt import Attempt
from nngate.triage.contract import probes, symptoms
from nngate.triage.contract.probes import Probe, Sketch
from nngate.triage.subject import in_words

_REFUSALS = "refusals"
_NO_MODEL = b"This file is not a model. " * 40
_UNREAD = "check each return code, and never load what an earlier job left"
_UNTOLD = "raise Unsupported, or add a pattern for this message to `unsupported`"


class Mark(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    REFUSED = "refused"  # It said that it cannot, which the contract allows.
    UNCHECKED = "unchecked"
    LOST = "lost"


@dataclass(frozen=True)
class Point:
    topic: str
    what: str
    mark: Mark
    lines: tuple[str, ...] = ()


class Checker:
    def __init__(self, executor: Executor, cell: Cell) -> None:
        self._executor, self._cell = executor, cell
        self._framework = executor.frameworks.get(cell.framework)

    def points(self) -> Iterator[Point]:
        """Raises Lost if the toolchain does not start."""
        self._executor.identify(self._cell)
        yield (first := self._probed(probes.FIRST))
        if first.mark is not Mark.OK:
            return
        if self._cell.toolchain.facts.runs:
            yield from map(self._probed, probes.others())
        yield self._with_spoilt_model("a file that is no model", lambda _: _NO_MODEL, False)
        unknown = partial(_replaced, b"Tanh", b"Tanx")
        yield self._with_spoilt_model("an unknown operator", unknown, True)

    def _probed(self, probe: Probe) -> Point:
        point = partial(Point, probe.topic, probe.what)
        try:
            test, trial = self._built(probe)
        except (Invalid, NoSpelling) as error:
            return point(
                Mark.UNCHECKED, (f"{self._cell.framework.label} cannot write it: {error}",)
            )
        outcome, attempt = self._attempted(test, trial)
        if outcome.status.is_success:
            return point(Mark.OK)
        if outcome.status is Status.UNSUPPORTED:
            return point(Mark.REFUSED, (outcome.detail,))
        if outcome.status in (Status.LOST, Status.INVALID):
            return point(Mark.LOST, (outcome.detail,))
        lines = [in_words(outcome), symptoms.of(trial, attempt.outputs), f"advice: {probe.advice}"]
        return point(Mark.WRONG, tuple(filter(None, lines)))

    def _with_spoilt_model(
        self, what: str, spoil: Callable[[bytes], bytes], is_a_refusal: bool
    ) -> Point:
        """Hand over the first probe, and then a spoilt copy, which must not get through."""
        point, (test, trial) = partial(Point, _REFUSALS, what), self._built(probes.FIRST)
        self._attempted(test, trial)
        path = trial.model.copy_to(self._executor.scratch.new_folder())
        # The checksums of an archive would turn any change into a file that cannot be read.
        files = [f for f in _files(path) if not (is_a_refusal and zipfile.is_zipfile(f))]
        spoilt = {file: spoil(file.read_bytes()) for file in files}
        if all(content == file.read_bytes() for file, content in spoilt.items()):
            return point(Mark.UNCHECKED, (f"nngate cannot write one as {trial.model.format}",))
        for file, content in spoilt.items():
            file.write_bytes(content)
        given = replace(trial, model=replace(trial.model, path=path))
        with self._executor.scratch.folder() as folder:
            failure = self._executor.runner(self._cell).attempt(given, folder).failure
        if failure is None:
            return point(Mark.WRONG, ("it was taken with no complaint", f"advice: {_UNREAD}"))
        if is_a_refusal and failure.status is Status.ERROR:
            return point(Mark.WRONG, (in_words(failure), f"advice: {_UNTOLD}"))
        died = failure.status in (Status.CRASH, Status.TIMEOUT, Status.OOM)
        return point(Mark.OK, (f"it was not taken, but: {in_words(failure)}",) * died)

    def _built(self, probe: Probe) -> tuple[Test, Trial]:
        spelling, written = self._framework.spelling or probes.IN_ONNX, []
        for sketch in map(Sketch, probe.seeds):
            written.append(spelling.program(sketch.with_outputs(probe.write(sketch))))
        case = OpCase(id="contract/probe", suite="contract", program=written[0][0], passing=True)
        samples = [Sample(program.draw(case.id), expected) for program, expected in written]
        opset = self._framework.opsets(case, self._cell.opset, case.tier)[0]
        folder = self._executor.scratch.new_folder()
        model = self._framework.build_program(
            case, self._cell.format, opset, samples[0].inputs, folder
        ).model
        names = (f"run {n}" * bool(samples[1:]) for n in range(1, len(samples) + 1))
        ordered = (
            replace(s, name=n).in_order_of(model) for s, n in zip(samples, names, strict=True)
        )
        return Test(case, self._cell, opset), Trial(model, tuple(ordered), deep=True, passing=True)

    def _attempted(self, test: Test, trial: Trial) -> tuple[Outcome, Attempt]:
        runner, judge = self._executor.runner(self._cell), partial(compare_trial, trial)
        try:
            folder = self._executor.scratch.new_folder()
            outcome, attempt = self._executor.attempt(test, trial, judge, runner, folder)
        except Lost as error:
            return Outcome(Status.LOST, Stage.COMPARE, str(error)), Attempt()
        return with_settings(outcome, attempt), attempt


def _files(path: Path) -> list[Path]:
    return [each for each in (path, *path.rglob("*")) if each.is_file()]


def _replaced(old: bytes, new: bytes, content: bytes) -> bytes:
    return content.replace(old, new)
