"""The runner for a vendor's command line. Each attempt has new processes and folders."""

import filecmp
import os
import re
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nngate.boards.board import Board
from nngate.cases.built import Sample, Trial
from nngate.config.settings import PLACEHOLDERS
from nngate.config.timing import TimingSetup
from nngate.config.tools import Tool
from nngate.errors import Lost
from nngate.processes.log import Log, last_words
from nngate.processes.process import NOT_RUNNABLE, Ended, Limits
from nngate.results import Outcome, Signature, Stage, Status
from nngate.runners import artifacts
from nngate.runners.attempt import Attempt, Sampled
from nngate.runners.board import attempt_on_board
from nngate.runners.command import figures, files, timings
from nngate.runners.command.files import Failed
from nngate.runners.command.sites import Host, OnBoard, Site
from nngate.runners.failures import (
    FATAL,
    ended,
    forbidden_fallback,
    hidden_crash,
    refusal_in,
    reported,
)
from nngate.runners.handover import Handover
from nngate.worker.timing import Sampling
from nngate.worker.values import type_name

_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")
_RUNS_IN_A_SUMMARY = 10


class CommandRunner:
    def __init__(
        self,
        tool: Tool,
        precision: str,
        limits: Limits,
        setup: TimingSetup | None,
        board: Board | None,
    ) -> None:
        self._setup = setup
        self._tool, self._precision, self._limits, self._board = tool, precision, limits, board
        self._versions: dict[str, str] | None = None

    @property
    def stages(self) -> tuple[Stage, ...]:
        """There is no LOAD, as the command loads the artifact when it runs."""
        return (Stage.CONVERT, Stage.RUN) if self._tool.facts.runs else (Stage.CONVERT,)

    def versions(self) -> dict[str, str]:
        tool, board = self._tool, self._board
        if board:  # Even with nothing to ask, so that nothing is converted for a dead board.
            return board.remembered(
                (tool, self._precision), lambda: self._ask(OnBoard(tool, board))
            )
        if self._versions is None:
            self._versions = self._ask(Host(tool))
        return self._versions

    def _ask(self, site: Site) -> dict[str, str]:
        if not (command := list(self._tool.table.version)):
            return {}
        with tempfile.TemporaryDirectory() as folder, closing(Log(Path(folder, "log"))) as log:
            try:
                with site.start(site.launch(command), log) as process:
                    process.limit(self._limits)
                    code = process.wait()
            except Ended as how:
                raise Lost(f"the version command of {self._tool.name}: {how.detail}") from how
            said = log.text().strip()
        if code or not said:
            raise Lost(f"{command[0]} tells no version, and exited with {code}: {last_words(said)}")
        return {"runtime": said.splitlines()[0][:200]}

    def renew(self) -> None:
        """Do nothing: every attempt already uses a new process."""

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt:
        work = _Work(
            Handover(self._tool, self._precision, trial), self._limits, self._setup, folder
        )
        work.guarded(work.convert)
        attempt = work.attempt
        if not attempt.failure and Stage.RUN in self.stages:
            revisit = partial(self._revisit, work, trial.samples[:1]) if self._setup else None
            attempt = replace(self._run(work, trial.samples), revisit=revisit)
        if attempt.failure:
            return attempt
        return replace(
            attempt,
            failure=forbidden_fallback(self._tool, attempt.cpu_ops),
            notes=[*attempt.notes, *figures.unmatched(self._tool.table, attempt)],
        )

    def _run(self, work: "_Work", samples: Sequence[Sample]) -> Attempt:
        if board := self._board:
            return attempt_on_board(
                board,
                lambda: work.guarded(lambda: work.run(OnBoard(self._tool, board), samples)),
                lambda: work.attempt,
            )
        work.guarded(lambda: work.run(Host(self._tool), samples))
        return work.attempt

    def _revisit(self, work: "_Work", samples: Sequence[Sample], how: Sampling) -> Attempt:
        """Time the command by the times it reports, as its process takes longer than the model."""
        if not self._tool.table.timings:
            raise Lost(f"{self._tool.name} has to report its own times: give it `timings`")
        parts: list[Sampled] = []
        deadline = time.monotonic() + how.seconds
        while True:
            work.attempt = replace(work.attempt, log=b"")
            attempt = self._run(work, samples)
            if attempt.failure or not attempt.sampled:
                return attempt
            parts.append(attempt.sampled)
            whole = Sampled.joined(parts)
            # A summary stands for many runs.
            enough = len(whole.milliseconds) * (_RUNS_IN_A_SUMMARY if whole.reported else 1)
            if time.monotonic() > deadline and (enough >= how.runs or len(parts) >= how.runs):
                return replace(attempt, sampled=whole)


class _Work:
    """The files and commands of one attempt."""

    def __init__(
        self, handover: Handover, limits: Limits, setup: TimingSetup | None, folder: Path
    ) -> None:
        tool, trial = handover.tool, handover.trial
        self._handover, self._setup = handover, setup
        self._tool, self._limits, self._trial = tool, limits, trial
        self._table, self._raw, self._folder = tool.table, tool.table.tensors == "raw", folder
        self._said = ""  # The output of the last command only.
        self.attempt = Attempt(folder=folder, scheme=handover.scheme(), notes=handover.notes)
        # A copy, since converters write beside the model and some rewrite it.
        model = trial.model.copy_to(folder / "model")
        own = self._table.own_formats
        self._compiled = trial.model.format in own
        self._converting = () if self._compiled else self._table.convert
        suffix = next((each.suffixes[0] for each in own.values()), "")
        self._paths = {
            "model": model,
            "artifact": folder / f"artifact{suffix}" if self._converting else model,
            **{name: folder / name for name in ("inputs", "outputs", "calibration")},
        }

    def guarded(self, step: Any) -> None:
        self.attempt = replace(self.attempt, failure=None, outputs=(), seconds=())
        try:
            step()
        except Failed as failed:
            self.attempt = replace(self.attempt, failure=failed.outcome)

    def convert(self) -> None:
        trial, template = self._trial, " ".join(self._converting)
        carried = [*trial.samples[0].inputs.values(), *trial.samples[0].expected.values()]
        for value in carried if self._table.run or "{calibration}" in template else ():
            kind = type_name(value)
            if not isinstance(value, np.ndarray) or (self._raw and kind == "string"):
                detail = f"a command's {self._table.tensors} files cannot carry a {kind}"
                raise Failed(
                    Outcome(Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(kind))
                )
        if "{calibration}" in template:
            self._paths["calibration"].mkdir(exist_ok=True)
            for n, inputs in enumerate(self._handover.calibration):
                files.write(inputs, self._paths["calibration"] / str(n), self._raw)
        if template:
            began = time.monotonic()
            self._execute(
                Stage.CONVERT, self._converting, self._paths, Host(self._tool), trial.samples[0]
            )
            self.attempt = replace(
                self.attempt,
                spent={Stage.CONVERT: time.monotonic() - began},
                estimates=figures.metrics(self._table, self._said),
                cpu_ops=figures.cpu_ops(self._table, self._said),
            )
        made = list(self._folder.glob("artifact*"))
        # Without `run`, nothing later would show that the artifact is empty.
        empty = not self._table.run and not artifacts.bytes_in(made)
        if "{artifact}" in template and (empty or not made):
            raise self._silent(Stage.CONVERT, "wrote no artifact")
        if not self._table.run and (refusal := refusal_in(self._said, self._tool.facts)):
            raise Failed(refusal)
        copied = len(made) == 1 and filecmp.cmp(made[0], trial.model.path, shallow=False)
        self.attempt.unconverted = not self._compiled and (copied or not template)

    def run(self, site: Site, samples: Sequence[Sample]) -> None:
        places, inputs, outputs = (
            site.bring_artifact(self._paths),
            self._paths["inputs"],
            self._paths["outputs"],
        )
        for sample in samples:
            files.write(sample.inputs, inputs, self._raw)
            files.write({}, outputs, self._raw)
            site.bring_inputs(inputs)
            site.case_begins()
            self._execute(Stage.RUN, self._table.run, places, site, sample)
            site.fetch_outputs(outputs)
            written = files.output_files(outputs, self._raw)
            if missing := [file.name for file in written if not file.is_file()]:
                raise self._silent(Stage.RUN, f"wrote no {missing[0]}")
            self.attempt.add_outputs(files.read(written, sample.expected))
            times, sampled = timings.read(self._table.timings, self._said)
            self.attempt = replace(
                self.attempt,
                latency_ms=times,
                sampled=sampled,
                metrics=figures.metrics(self._table, self._said, self.attempt.metrics),
                cpu_ops=self.attempt.cpu_ops or figures.cpu_ops(self._table, self._said),
            )

    def _execute(
        self,
        stage: Stage,
        template: Sequence[str],
        places: Mapping[str, object],
        site: Site,
        sample: Sample,
    ) -> None:
        words = {
            **places,
            "precision": self._handover.precision,
            **self._input_lists(places["inputs"], sample),
        }
        words["threads"] = self._setup.threads if self._setup else 0
        command = [_PLACEHOLDER.sub(lambda m: str(words[m[1]]), word) for word in template]
        if stage is Stage.RUN and self._setup and self._setup.cpus:
            # As a mask, which BusyBox and Android take too.
            command = ["taskset", f"{sum(1 << cpu for cpu in self._setup.cpus):x}", *command]
        launch = site.launch(command)
        with closing(Log(self._folder / f"{stage}.log")) as log:
            log.clear()
            try:
                with site.start(launch, log) as process:
                    process.limit(self._limits)
                    code = process.wait()
                    if code < 0 or code - 128 in FATAL:
                        raise process.death(code if code < 0 else 128 - code)
            except Ended as how:
                raise Failed(ended(stage, how, log.text())) from how
            except Lost as error:
                raise Failed(Outcome(Status.LOST, stage, str(error))) from error
            finally:
                said = os.fsencode(f"$ {shlex.join(command)}\n") + log.read()
                self.attempt = replace(
                    self.attempt, log=self.attempt.log + said, again=lambda: launch
                )
            self._said = log.text()
        summary = f"exited with code {code}: {last_words(self._said)}".removesuffix(": ")
        if code in NOT_RUNNABLE or (code and self._said.startswith("taskset:")):
            raise Failed(
                Outcome(Status.LOST, stage, f"{command[0]} cannot run here, and {summary}")
            )
        if code:
            raise Failed(reported(stage, summary, self._said, self._tool.facts))
        if crash := hidden_crash(stage, self._said):
            raise Failed(crash)

    def _input_lists(self, folder: object, sample: Sample) -> dict[str, str]:
        """The inputs in benchmark_model's syntax. Names are by position: real ones may hold `:`."""
        values: list[Any] = list(sample.inputs.values())
        suffix = "bin" if self._raw else "npy"
        return {
            "input_names": ",".join(f"input{n}" for n in range(len(values))),
            "input_shapes": ":".join(",".join(map(str, value.shape)) for value in values),
            "input_files": ",".join(f"input{n}:{folder}/{n}.{suffix}" for n in range(len(values))),
        }

    def _silent(self, stage: Stage, fault: str) -> Failed:
        return Failed(
            reported(stage, f"exited with code 0, and {fault}", self._said, self._tool.facts)
        )
