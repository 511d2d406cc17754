"""Attempts through a vendor's command line: a new process and new folders every time."""

import os
import re
import shlex
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases import tensorfile
from nngate.cases.built import Sample, Tensors, Trial, show_shape
from nngate.config.settings import PLACEHOLDERS
from nngate.config.tools import Tool
from nngate.errors import Lost, UsageError, one_line
from nngate.pipeline.attempt import Attempt, ended, reported
from nngate.results import Outcome, Signature, Stage, Status, WrongOutput
from nngate.targets.log import Log, last_words
from nngate.targets.process import Ended, Launch, Limits, Process
from nngate.worker.values import Value, type_name

_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")
_NOT_RUNNABLE = (126, 127)  # From a shell or the dynamic loader: the lab lacks a file.
# A wrapper script passes on its child's death as 128 + the signal.
_FATAL = (
    signal.SIGILL,
    signal.SIGTRAP,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGKILL,
    signal.SIGSEGV,
)


@dataclass
class _Failed(Exception):
    outcome: Outcome


@dataclass
class _Work:
    """The state of one attempt."""

    folder: Path
    places: Mapping[str, str]
    transcript: bytes = b""
    said: str = ""  # By the last command alone.
    launches: list[Launch] = field(default_factory=list)


class CommandRunner:
    def __init__(self, tool: Tool, precision: str, limits: Limits) -> None:
        self._tool, self._precision, self._limits = tool, precision, limits
        self._raw = tool.table.tensors == "raw"

    def versions(self) -> dict[str, str]:
        return {}

    def renew(self) -> None:
        """Every attempt is a new process already."""

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt:
        table = self._tool.table
        # A copy, since converters write beside the model and some rewrite it.
        model = trial.model.copy_to(folder / "model")
        artifact = folder / "artifact" if table.convert else model
        paths = {
            "model": model,
            "artifact": artifact,
            **{name: folder / name for name in ("inputs", "outputs", "calibration")},
        }
        work = _Work(
            folder, {**{k: str(v) for k, v in paths.items()}, "precision": self._precision}
        )
        outputs: list[Value] = []
        failure = None
        try:
            self._check_types(trial)
            if table.convert:
                if "{calibration}" in " ".join(table.convert):
                    for n, inputs in enumerate(
                        trial.calibration or [s.inputs for s in trial.samples]
                    ):
                        self._write(inputs, paths["calibration"] / str(n))
                self._execute(Stage.CONVERT, table.convert, work)
                if "{artifact}" in " ".join(table.convert) and not any(folder.glob("artifact*")):
                    raise self._silent(Stage.CONVERT, "wrote no artifact", work)
            for sample in trial.samples:
                self._write(sample.inputs, paths["inputs"])
                self._write({}, paths["outputs"])
                self._execute(Stage.RUN, table.run, work)
                outputs += self._read_outputs(sample, paths["outputs"], work)
        except _Failed as failed:
            failure = failed.outcome
        return Attempt(
            outputs, failure, work.transcript, again=lambda: work.launches[-1], folder=folder
        )

    def _check_types(self, trial: Trial) -> None:
        for value in (*trial.samples[0].inputs.values(), *trial.samples[0].expected.values()):
            kind = type_name(value)
            if not isinstance(value, np.ndarray) or (self._raw and kind == "string"):
                detail = f"a command's {self._tool.table.tensors} files cannot carry a {kind}"
                raise _Failed(
                    Outcome(Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(kind))
                )

    def _execute(self, stage: Stage, template: Sequence[str], work: _Work) -> None:
        command = [_PLACEHOLDER.sub(lambda m: work.places[m[1]], word) for word in template]
        work.launches.append(Launch(command, {**os.environ, **self._tool.env}, self._tool.root))
        with closing(Log(work.folder / f"{stage}.log")) as log:
            try:
                with Process(work.launches[-1], log) as process:
                    process.limit(self._limits)
                    code = process.wait()
                    if code < 0 or code - 128 in _FATAL:
                        raise process.death(code if code < 0 else 128 - code)
            except Ended as how:
                raise _Failed(ended(stage, how, log.text())) from how
            except Lost as error:
                raise _Failed(Outcome(Status.LOST, stage, str(error))) from error
            finally:
                work.transcript += os.fsencode(f"$ {shlex.join(command)}\n") + log.read()
            work.said = log.text()
        summary = f"exited with code {code}: {last_words(work.said)}".removesuffix(": ")
        if code in _NOT_RUNNABLE:
            raise _Failed(
                Outcome(Status.LOST, stage, f"{command[0]} cannot run here, and {summary}")
            )
        if code:
            raise _Failed(reported(stage, work.said, summary, self._tool.facts))

    def _silent(self, stage: Stage, fault: str, work: _Work) -> _Failed:
        return _Failed(
            reported(stage, work.said, f"exited with code 0, and {fault}", self._tool.facts)
        )

    def _write(self, tensors: Tensors, folder: Path) -> None:
        """Leave the folder with these tensors, and nothing of the sample before."""
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        for n, value in enumerate(tensors.values()):
            if self._raw:
                tensorfile.plain(value).tofile(folder / f"{n}.bin")
            else:
                np.save(folder / f"{n}.npy", tensorfile.plain(value), allow_pickle=False)

    def _read_outputs(self, sample: Sample, folder: Path, work: _Work) -> list[Value]:
        suffix = ".bin" if self._raw else ".npy"
        count = sum(file.stem.isdecimal() for file in folder.glob(f"*{suffix}"))
        files = [folder / f"{n}{suffix}" for n in range(max(count, 1))]
        for file in files:
            if not file.is_file():
                raise self._silent(Stage.RUN, f"wrote no {file.name}", work)
        if self._raw:
            return _read_raw(files, sample.expected)
        try:
            return [tensorfile.read(file)[0][""] for file in files]
        except (UsageError, KeyError) as error:
            why = one_line(str(error).replace(f"{folder}{os.sep}", ""))
            raise _Failed(
                Outcome(Status.ERROR, Stage.RUN, f"an output is not a tensor: {why}")
            ) from error


def _read_raw(files: list[Path], expected: Mapping[str, Any]) -> list[Value]:
    """Raw bytes carry no shape or type, so their number has to be exactly right."""
    if len(files) != len(expected):
        return [np.fromfile(file, np.uint8) for file in files]
    for file, (name, want) in zip(files, expected.items(), strict=True):
        if (size := file.stat().st_size) != want.nbytes:
            form = f"{want.dtype} {show_shape(want.shape)}"
            detail = f"output {name} has {size} bytes, expected {want.nbytes} for {form}"
            signature = Signature(outputs=(WrongOutput(name, f"{size} bytes"),))
            raise _Failed(
                Outcome(Status.MISMATCH, Stage.COMPARE, one_line(detail), signature=signature)
            )
    return [
        np.fromfile(f, want.dtype).reshape(want.shape)
        for f, want in zip(files, expected.values(), strict=True)
    ]
