"""The runner for a toolchain with an adapter, which runs in a reused worker."""

import tempfile
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nngate.cases.built import Declared, Trial
from nngate.config.quantiser import SchemeTable
from nngate.config.schema import complaint
from nngate.config.timing import TimingSetup
from nngate.config.tools import Tool
from nngate.errors import Lost, one_line
from nngate.formats.registry import FORMATS
from nngate.processes.process import Ended, Launch, Limits
from nngate.processes.worker import Refused, Worker
from nngate.resources.workers import WorkerPool
from nngate.results import Outcome, Stage, Status
from nngate.runners import failures
from nngate.runners.attempt import ALL_STAGES, RUN_AGAIN, Attempt, Sampled
from nngate.runners.handover import Handover, precision_as_given
from nngate.runners.metrics import figures
from nngate.worker.adapter import Job, Port
from nngate.worker.spool import Spool
from nngate.worker.timing import Sampling
from nngate.worker.values import size_of

_REMEMBERED, _REPLAYED = 200, 16
_REPEAT, UNPACK = "repeat", "unpack"
_STAGE_OF = {_REPEAT: Stage.RUN, UNPACK: Stage.LOAD}
_ONE_TRIP = 4 << 20  # Bytes of inputs that a board gets in one request.
_FIGURES = ("metrics", "estimates")

Calls = list[tuple[str, dict[str, Any]]]  # A method of the worker, and its arguments.


@dataclass
class AttemptState:
    """The job and the unfinished attempt, passed from the converter's worker to the next."""

    job: Job
    case: str
    attempt: Attempt
    found: dict[str, Any] = field(default_factory=dict)

    def make_calls(
        self, worker: Worker, tool: Tool, calls: Calls, limits: Limits, is_sent: bool = False
    ) -> None:
        """Make the calls in turn, up to the first that fails. They may have been sent early."""
        if self.attempt.failure:
            return
        if not is_sent:
            worker.settle()
            worker.log.clear()
        earlier = worker.served[-_REMEMBERED:]
        worker.served.append(self.case)
        failure, made = None, 0
        try:
            for request in _requests(calls, _ONE_TRIP if worker.on_stage else 0):
                answers = worker.calls(request, limits, is_sent)
                for method, _ in request:
                    stage, made = _STAGE_OF.get(method) or Stage(method), made + 1
                    if worker.on_stage:
                        worker.on_stage(stage)
                    self._take(stage, next(answers))
            if tool.facts.failed:
                failure = failures.only_logged(stage, worker.log.text(), tool.facts)
        except Ended as how:
            failure = failures.ended(stage, how, failures.stage_output(worker.log.text()))
        except Refused as refusal:
            failure = _refused(stage, refusal, failures.stage_output(worker.log.text()), tool)
        except Lost as error:
            failure = Outcome(Status.LOST, stage, str(error))
        finally:
            self.attempt.log += worker.log.read()
        if failure and method == _REPEAT:
            failure = replace(failure, notes=(RUN_AGAIN,))
        self.attempt.failure, self.attempt.preceded_by = failure, earlier
        last = [*calls[:2], *calls[2:made][-_REPLAYED:]]
        self.attempt.again = partial(self._replay, worker, last)

    def _replay(self, worker: Worker, calls: Calls) -> Launch:
        """The job gets an empty folder, as it had the first time."""
        folder = tempfile.mkdtemp(dir=self.job.folder)
        (method, arguments), *rest = calls
        first = (method, {**arguments, "job": {**arguments["job"], "folder": folder}})
        return worker.replay([first, *rest], Path(self.job.folder, "requests"))

    def converting(self) -> Calls:
        return [(Stage.CONVERT, {"job": as_data(self.job)})]

    def _take(self, stage: Stage, answer: dict[str, Any]) -> None:
        for name, value in answer.get("found", {}).items():
            if value is not None:
                self.found[name] = _joined(name, self.found.get(name), value)
        if "path" in answer:
            self.job = replace(self.job, model=answer["path"], side_files=())
        if "spent" in answer:
            self.attempt.spent[stage] = self.attempt.spent.get(stage, 0) + answer["spent"]
        if "outputs" in answer:
            self.attempt.add_outputs(answer["outputs"])
            self.attempt.seconds = [*self.attempt.seconds, answer["seconds"]]
        if "later" in answer:
            self.attempt.later = answer["later"]
        if timed := answer.get("sampled"):
            rates = dict(timed["rates"])
            self.attempt.sampled = Sampled(timed["milliseconds"], timed["memory"], rates)


class AdapterRunner:
    def __init__(
        self,
        workers: WorkerPool,
        tool: Tool,
        precision: str,
        limits: Limits,
        converter: Tool | None = None,
        setup: TimingSetup | None = None,
    ) -> None:
        self._workers, self._precision, self._limits = workers, precision, limits
        self._tool, self._converter, self._setup = tool, converter, setup

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ALL_STAGES if self._tool.facts.runs else (Stage.CONVERT,)

    def versions(self) -> dict[str, str]:
        found = self.worker().start()
        return {**found, "converter": self._converter.label} if self._converter else found

    def renew(self) -> None:
        workers = [self.worker(), *([self._converters_worker()] if self._converter else [])]
        if self._precision == "int8" and (other := precision_as_given(self._tool)) != "int8":
            workers += self._workers.live(self._tool, other, self._setup)
        for worker in workers:
            if worker.served:
                worker.renew()

    def attempt(self, trial: Trial, folder: Path, case: str = "") -> Attempt:
        handover = Handover(self._tool, self._precision, trial)
        state = AttemptState(_job(handover, self._converter, folder), case, Attempt(folder=folder))
        if self._converter:
            state.make_calls(
                self._converters_worker(), self._converter, state.converting(), self._limits
            )
            state.job = replace(state.job, format=self._converter.formats[0])
            if failure := state.attempt.failure:
                where = f"it failed in {self._converter.label}, which converts before the toolchain"
                state.attempt.failure = replace(failure, notes=(*failure.notes, where))
        runner = copy(self)
        runner._precision = handover.precision
        if Stage.RUN not in self.stages:
            state.make_calls(runner.worker(), self._tool, state.converting(), self._limits)
        elif not state.attempt.failure:
            runner._convert_and_run(state, trial)
        attempt = state.attempt
        self._take_findings(attempt, state.found, handover)
        attempt.revisit = partial(runner._revisit, state, trial) if self._setup else None
        return attempt

    @property
    def takes_one_request(self) -> bool:
        """Whether an attempt with one sample is a single request to one worker."""
        is_plain = not (self._converter or self._setup) and self._precision != "int8"
        return is_plain and Stage.RUN in self.stages

    def planned(
        self, trial: Trial, folder: Path, case: str
    ) -> tuple[AttemptState, Calls, Handover]:
        """The first half of such an attempt, which does not need the worker."""
        handover = Handover(self._tool, self._precision, trial)
        state = AttemptState(_job(handover, None, folder), case, Attempt(folder=folder))
        return state, [*state.converting(), *self._running(trial)], handover

    def completed(
        self, state: AttemptState, calls: Calls, handover: Handover, is_sent: bool
    ) -> Attempt:
        state.make_calls(self.worker(), self._tool, calls, self._limits, is_sent)
        self._take_findings(state.attempt, state.found, handover)
        return state.attempt

    def _take_findings(self, attempt: Attempt, found: dict[str, Any], handover: Handover) -> None:
        # A model that is handed over as it is needs no proof that the toolchain quantised it.
        precisions = None if handover.as_given else found.get("precisions")
        attempt.cpu_ops, attempt.precision_shown = found.get("cpu_ops"), precisions is not None
        attempt.failure = (
            attempt.failure
            or self._wrong_precision(precisions)
            or failures.forbidden_fallback(self._tool, attempt.cpu_ops)
        )
        if Stage.LOAD in attempt.spent:
            attempt.device = found.get("device") or self._tool.facts.device or None
        attempt.loaded = {str(k): str(v) for k, v in found.get("loaded", {}).items()}
        attempt.optimised_ops = found.get("optimised_ops")
        attempt.unapplied = found.get("unapplied", ())
        attempt.notes = [*handover.notes, *found.get("notes", ())]
        try:
            attempt.metrics, attempt.estimates = (figures(found.get(n, {})) for n in _FIGURES)
        except ValidationError as error:
            detail = f"the adapter of {self._tool.name} reports a wrong metric: {complaint(error)}"
            attempt.failure = attempt.failure or Outcome(Status.LOST, Stage.CONVERT, detail)
        try:
            told = SchemeTable.model_validate(found["scheme"]) if "scheme" in found else None
            attempt.scheme = handover.scheme(told.over(None) if told else None)
        except ValidationError as error:
            detail = f"the adapter of {self._tool.name} reports a wrong scheme: {complaint(error)}"
            attempt.failure = attempt.failure or Outcome(Status.LOST, Stage.CONVERT, detail)

    def _convert_and_run(self, state: AttemptState, trial: Trial) -> None:
        calls = [*state.converting(), *self._running(trial)]
        state.make_calls(self.worker(), self._tool, calls, self._limits)

    def _revisit(self, first: AttemptState, trial: Trial, how: Sampling) -> Attempt:
        state = AttemptState(first.job, first.case, Attempt(folder=first.attempt.folder))
        # --timeout is for one inference, and timing runs many.
        runs = how.runs + 2 + 2 * sum(how.requests)
        planned = (how.warmup + how.seconds) * (1 + len(how.requests))
        seconds = self._limits.seconds + planned + 3 * runs * first.attempt.seconds[0]
        calls = self._running(replace(trial, samples=trial.samples[:1], repeats=0), how)
        self._run_again(state, trial, calls, replace(self._limits, seconds=round(seconds, 1)))
        return replace(state.attempt, again=None)

    def _run_again(self, state: AttemptState, trial: Trial, calls: Calls, limits: Limits) -> None:
        state.make_calls(self.worker(), self._tool, calls, limits)

    def _running(self, trial: Trial, how: Sampling | None = None) -> Calls:
        load = (Stage.LOAD, {"weigh": True} if how else {})
        # State left by one sample would make the next one's outputs look wrong.
        stateful = trial.model.stateful
        repeats = 0 if stateful or self._setup else trial.repeats
        calls: Calls = []
        for number, sample in enumerate(trial.samples, start=1):
            follows = number < len(trial.samples)
            run = {
                "inputs": sample.inputs,
                "more": bool(repeats) or (follows and not stateful),
                "keep": follows or bool(self._setup),
                "sampling": how and vars(how),
            }
            calls += [*[load] * (stateful or number == 1), (Stage.RUN, run)]
        return [*calls, *[(_REPEAT, {"times": repeats})] * bool(repeats)]

    def worker(self) -> Worker:
        return self._workers.get(self._tool, self._precision, setup=self._setup)

    def _converters_worker(self) -> Worker:
        assert self._converter
        return self._workers.get(self._converter, self._precision, converts_only=True)

    def _wrong_precision(self, precisions: Sequence[str] | None) -> Outcome | None:
        precision = self._precision
        if precision != "fp32" and precisions is not None and precision not in precisions:
            detail = f"nothing in the artifact is in {precision}"
            return failures.refused(Stage.CONVERT, detail, precision)
        return None


def _joined(name: str, earlier: Any, later: Any) -> Any:
    """A finding of two stages. Figures and notes add up, and of the others the later counts."""
    if name in _FIGURES and isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | later
    return list(dict.fromkeys([*earlier, *later])) if earlier and name == "notes" else later


def as_data(job: Job) -> dict[str, Any]:
    """The job as a dict for a worker. Unlike `asdict`, this copies no tensor."""
    ports = {side: list(map(vars, getattr(job, side))) for side in ("inputs", "outputs")}
    data = {"calibration": job.calibration, "examples": job.examples}
    return {
        **vars(job),
        **ports,
        **{name: each.as_data() if isinstance(each, Spool) else [] for name, each in data.items()},
        "normalise": {name: vars(how) for name, how in job.normalise.items()},
    }


def _requests(calls: Calls, most: int) -> Iterator[Calls]:
    """Split the calls before a sample that would make the worker hold over `most` bytes of them."""
    start, held = 0, None
    several = sum("inputs" in arguments for _, arguments in calls) > 1
    for end, (_, arguments) in enumerate(calls):
        if several and "inputs" in arguments:
            size = size_of(arguments["inputs"])
            if held is not None and held + size > most:
                yield calls[start:end]
                start, held = end, 0
            held = (held or 0) + size
    yield calls[start:]


def _refused(stage: Stage, refusal: Refused, printed: str, tool: Tool) -> Outcome:
    if refusal.status is Status.ERROR:
        return failures.reported(stage, refusal.detail, printed, tool.facts)
    if refusal.status is Status.UNSUPPORTED:
        return failures.refused(stage, refusal.detail, refusal.what)
    return Outcome(refusal.status, stage, one_line(refusal.detail))


def _job(handover: Handover, converter: Tool | None, folder: Path) -> Job:
    def port(declared: Declared, shape: Sequence[Any] | None) -> Port:
        sides = None if shape is None else [s if isinstance(s, int) else None for s in shape]
        return Port(declared.name, declared.dtype, sides, declared.tensor or declared.name)

    trial, model = handover.trial, handover.trial.model
    inputs = [port(each, trial.shape_fed(each.name)) for each in model.inputs]
    traces = (converter or handover.tool).facts.traces
    return Job(
        model=str(model.path),
        format=model.format,
        inputs=inputs,
        outputs=[port(each, each.shape) for each in model.outputs],
        dynamic=any(a.shape != b.shape for a, b in zip(inputs, model.inputs, strict=True)),
        ordered=FORMATS[model.format].ordered,
        calibration=Spool(str(folder)).extend(map(dict, handover.calibration))
        if handover.quantises
        else [],
        normalise=dict(trial.normalise),
        folder=str(folder),
        as_given=handover.as_given,
        asks_optimised=trial.asks_optimised,
        compiled=model.format in handover.tool.facts.own_formats,
        examples=Spool(str(folder)).extend(_one_of_each_shape(trial)) if traces else [],
        side_files=list(model.sidecars),
    )


def _one_of_each_shape(trial: Trial) -> Iterator[dict[str, Any]]:
    seen = set()
    for sample in trial.samples:
        shapes = tuple(getattr(value, "shape", None) for value in sample.inputs.values())
        if shapes not in seen:
            seen.add(shapes)
            yield dict(sample.inputs)
