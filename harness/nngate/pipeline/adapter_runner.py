"""Attempts through an adapter in a reused worker."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nngate.cases.built import Declared, Trial
from nngate.config.tools import Tool
from nngate.errors import Lost, one_line
from nngate.pipeline.attempt import Attempt, ended, reported
from nngate.pipeline.lab import Lab
from nngate.results import Outcome, Signature, Stage, Status
from nngate.targets.process import Ended, Launch, Limits
from nngate.targets.worker import Refused
from nngate.worker.adapter import Job, Port


class AdapterRunner:
    def __init__(self, lab: Lab, tool: Tool, precision: str, limits: Limits) -> None:
        self._lab, self._tool, self._precision, self._limits = lab, tool, precision, limits

    def versions(self) -> dict[str, str]:
        return self._lab.worker(self._tool, self._precision).start()

    def renew(self) -> None:
        worker = self._lab.worker(self._tool, self._precision)
        if worker.served:
            worker.renew()

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt:
        worker = self._lab.worker(self._tool, self._precision)
        worker.log.clear()
        calls: list[tuple[str, dict[str, Any]]] = [
            (Stage.CONVERT, {"job": asdict(_job(trial, folder))}),
            (Stage.LOAD, {}),
            (Stage.RUN, {"inputs": dict(trial.inputs)}),
        ]

        def again() -> Launch:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            return worker.replay(calls, folder.with_suffix(".requests"))

        earlier = tuple(worker.served)
        worker.served.append(case)
        outputs, failure = [], None
        try:
            for stage, arguments in calls:
                outputs = worker.call(stage, self._limits, **arguments)
        except Ended as how:
            failure = ended(Stage(stage), how)
        except Refused as refusal:
            failure = self._refused(Stage(stage), refusal)
        except Lost as error:
            failure = Outcome(Status.LOST, Stage(stage), str(error))
        return Attempt(outputs or (), failure, worker.log.read(), earlier, again)

    def _refused(self, stage: Stage, refusal: Refused) -> Outcome:
        if refusal.status is Status.ERROR:
            return reported(stage, refusal.detail, refusal.detail, self._tool.facts)
        return Outcome(
            refusal.status, stage, one_line(refusal.detail), signature=Signature(refusal.what)
        )


def _job(trial: Trial, folder: Path) -> Job:
    def port(declared: Declared, shape: Sequence[Any] | None) -> Port:
        sides = None if shape is None else [s if isinstance(s, int) else None for s in shape]
        return Port(declared.name, declared.dtype, sides)

    model = trial.model
    inputs = [port(each, getattr(trial.inputs[each.name], "shape", None)) for each in model.inputs]
    outputs = [port(each, each.shape) for each in model.outputs]
    return Job(str(model.path), model.format, inputs, outputs, str(folder))
