"""Attempts through an adapter in a reused worker."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from nngate.cases.built import Declared, Trial
from nngate.config.tools import Tool
from nngate.errors import Lost, one_line
from nngate.pipeline.attempt import Attempt, ended, reported
from nngate.pipeline.lab import Lab
from nngate.results import Outcome, Signature, Stage, Status
from nngate.targets.process import Ended, Limits
from nngate.targets.worker import Refused
from nngate.worker.adapter import Findings, Job, Port

_Calls = list[tuple[str, dict[str, Any]]]


class AdapterRunner:
    def __init__(
        self, lab: Lab, tool: Tool, precision: str, limits: Limits, converter: Tool | None = None
    ) -> None:
        self._lab, self._precision, self._limits = lab, precision, limits
        self._tool, self._converter = tool, converter
        self._chain = [*filter(None, [converter]), tool]

    def versions(self) -> dict[str, str]:
        found = self._lab.worker(self._tool, self._precision).start()
        return {**found, "converter": self._converter.label} if self._converter else found

    def renew(self) -> None:
        for tool in self._chain:
            worker = self._lab.worker(tool, self._precision)
            if worker.served:
                worker.renew()

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt:
        job, before = _job(trial, self._precision, folder), Attempt()
        if self._converter:
            before, answers = self._through(
                self._converter, [(Stage.CONVERT, {"job": asdict(job)})], folder, case
            )
            if before.failure:
                return before
            job = replace(job, model=answers[0], format=Path(answers[0]).suffix[1:])
        calls: _Calls = [
            (Stage.CONVERT, {"job": asdict(job)}),
            (Stage.LOAD, {}),
            (Stage.RUN, {"samples": [dict(sample.inputs) for sample in trial.samples]}),
        ]
        attempt, answers = self._through(self._tool, calls, folder, case)
        findings = Findings(**answers[1]) if len(answers) > 1 else Findings()
        return replace(
            attempt,
            outputs=answers[2] if len(answers) > 2 else (),
            failure=attempt.failure or self._objection(findings),
            log=before.log + attempt.log,
            cpu_ops=findings.cpu_ops,
        )

    def _through(
        self, tool: Tool, calls: _Calls, folder: Path, case: str
    ) -> tuple[Attempt, list[Any]]:
        """Make the calls in turn, up to the first that fails."""
        worker = self._lab.worker(tool, self._precision)
        worker.log.clear()
        earlier = tuple(worker.served)
        worker.served.append(case)
        answers, failure = [], None
        try:
            for stage, arguments in calls:
                answers.append(worker.call(stage, self._limits, **arguments))
        except Ended as how:
            failure = ended(Stage(stage), how, worker.log.text())
        except Refused as refusal:
            failure = _refused(Stage(stage), refusal, tool)
        except Lost as error:
            failure = Outcome(Status.LOST, Stage(stage), str(error))
        again = partial(worker.replay, calls, folder.with_suffix(".requests"))
        return Attempt((), failure, worker.log.read(), earlier, again, folder=folder), answers

    def _objection(self, findings: Findings) -> Outcome | None:
        """An artifact that is not what was asked for would pass in another's name."""
        precision, on_cpu = self._precision, ",".join(findings.cpu_ops or ())
        if (
            precision != "fp32"
            and findings.precisions is not None
            and precision not in findings.precisions
        ):
            detail = f"nothing in the artifact is in {precision}"
            return Outcome(
                Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(precision)
            )
        if self._tool.options.get("cpu_fallback") != "fail":
            return None
        if findings.cpu_ops is None:
            return Outcome(
                Status.LOST,
                Stage.LOAD,
                f"cpu_fallback is set, and {self._tool.label} does not tell what runs where",
            )
        detail = f"{on_cpu} fell back to the CPU"
        return (
            Outcome(Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(on_cpu))
            if on_cpu
            else None
        )


def _refused(stage: Stage, refusal: Refused, tool: Tool) -> Outcome:
    if refusal.status is Status.ERROR:
        return reported(stage, refusal.detail, refusal.detail, tool.facts)
    return Outcome(
        refusal.status, stage, one_line(refusal.detail), signature=Signature(refusal.what)
    )


def _job(trial: Trial, precision: str, folder: Path) -> Job:
    def port(declared: Declared, shape: Sequence[Any] | None) -> Port:
        sides = None if shape is None else [s if isinstance(s, int) else None for s in shape]
        return Port(declared.name, declared.dtype, sides, declared.tensor or declared.name)

    model, fed = trial.model, trial.samples[0].inputs
    inputs = [port(each, getattr(fed[each.name], "shape", None)) for each in model.inputs]
    calibration = trial.calibration or [sample.inputs for sample in trial.samples]
    return Job(
        model=str(model.path),
        format=model.format,
        inputs=inputs,
        outputs=[port(each, each.shape) for each in model.outputs],
        dynamic=any(a.shape != b.shape for a, b in zip(inputs, model.inputs, strict=True)),
        ordered=model.format not in ("pb", "saved_model"),
        calibration=list(map(dict, calibration)) if precision == "int8" else [],
        normalise=dict(trial.normalise),
        folder=str(folder),
    )
