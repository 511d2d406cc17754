"""Makes a trial of a user's model file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nngate import cache
from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.config.matrix import Cell
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, UsageError, one_line
from nngate.formats.base import ModelInfo
from nngate.frameworks.base import Framework
from nngate.frameworks.pool import Frameworks
from nngate.judge import accuracy, emptiness
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare_trial
from nngate.kinds.file.file_judge import FileJudge, Gate
from nngate.kinds.file.measures import Measures
from nngate.kinds.file.seeded_data import SeededData
from nngate.kinds.file.user_data import UserData
from nngate.limits.choice import half_of
from nngate.limits.exact import with_exact_outputs
from nngate.limits.runs import Runs
from nngate.oracles.consensus import Consensus
from nngate.oracles.oracle import Gap, Rejected
from nngate.resources.scratch import Scratch
from nngate.results import Status
from nngate.worker import wire

_FEW_VALUES = 32  # An output with no more than this may repeat by chance.


class _Unfit(Lost):
    """The reference refuses the inputs, or gives nothing to compare for them."""


@dataclass(frozen=True)
class _Given:
    info: ModelInfo
    trial: Trial  # With the inputs that the model takes.
    fed: Trial  # With the inputs that the toolchain takes: raw, if the converter normalises.
    reordered: Sequence[Tensors]  # The expected outputs, if the pictures have another order.


class UserModels:
    def __init__(self, frameworks: Frameworks, scratch: Scratch) -> None:
        self._frameworks, self._scratch = frameworks, scratch
        self._given: dict[tuple[FileCase, Tool], _Given] = {}
        self._seeded: dict[tuple[FileCase, Tool], tuple[ModelInfo, SeededData]] = {}
        self._references: dict[tuple[FileCase, Framework, str], Consensus] = {}
        self._definitions: dict[tuple[FileCase, Tool], str] = {}
        self._exports: dict[tuple[FileCase, Tool, str], Model] = {}
        self._judges: dict[tuple[FileCase, Cell], FileJudge] = {}

    def given(self, case: FileCase, framework: Tool) -> _Given:
        """Read the model and its data. Any fault in these files is raised here, before a run."""
        if (case, framework) not in self._given:
            info, seeded = self._opened(case, framework)
            data = UserData(self._scratch, seeded.framework, case, seeded.model, seeded)
            trial = _without_silent_draws(seeded.framework, data.trial())
            fed = data.with_plain_pixels(trial) if case.preprocessing.by_converter else trial
            self._given[case, framework] = _Given(info, trial, fed, data.reordered)
        return self._given[case, framework]

    def check(self, case: FileCase, tool: Tool) -> None:
        """Raise UsageError for a fault in the files, or for a measure that does not fit."""
        if case.measure_outputs and not case.measures:
            raise UsageError("--measure-outputs needs --measure")
        if case.measures and case.labelled:
            raise UsageError("--labelled gates on accuracy, so it does not go with --measure")
        trial, framework = self.given(case, tool).trial, self._frameworks.get(tool)
        if case.measures:
            first = replace(trial, samples=trial.samples[:1])
            outputs = first.samples[0].expected or framework.oracles()[0].outputs(first)[0]
            Measures(case, framework, trial, outputs)

    def _opened(self, case: FileCase, tool: Tool) -> tuple[ModelInfo, SeededData]:
        if (case, tool) not in self._seeded:
            framework = self._frameworks.get(tool)
            info = framework.open(case)
            model = Model.from_info(info)
            if not model.outputs:
                raise Invalid("the model has no outputs")
            self._seeded[case, tool] = info, SeededData(self._scratch, framework, case, model)
        return self._seeded[case, tool]

    def definition(self, case: FileCase, framework: Tool) -> str:
        """The case's digest. Separate from the trial: it reads every file, for baselines only."""
        if (case, framework) not in self._definitions:
            model = self.given(case, framework).trial.model
            files = [*case.defining_paths, *(model.path.parent / name for name in model.sidecars)]
            settings = (case.shapes, case.input_names, case.output_names, repr(case.preprocessing))
            feeding = (case.samples, case.ranges, case.states, case.steps)
            measures = [(each.name, each.minimum) for each in case.measures]
            gate = (measures, case.measure_outputs, case.letterboxed)
            self._definitions[case, framework] = cache.digest(
                cache.content_digest(*files), settings, *filter(any, (feeding, gate))
            )
        return self._definitions[case, framework]

    def judge(self, case: FileCase, cell: Cell) -> FileJudge:
        """The judge of the model in this cell, which holds its trial."""
        if (case, cell) not in self._judges:
            self._judges[case, cell] = self._judge_of_good_inputs(case, cell)
        return self._judges[case, cell]

    def _judge_of_good_inputs(self, case: FileCase, cell: Cell) -> FileJudge:
        """Try other seeded inputs, while the reference refuses them or gives nothing to compare."""
        seeded = self._opened(case, cell.framework)[1]
        while True:
            try:
                judge = self._judge(case, cell)
                blank = {name for name, _ in emptiness.blank_outputs(judge.trial)}
                good = not judge.emptiness and len(blank) < len(judge.trial.model.outputs)
                if good or seeded.settled:
                    seeded.settled = True
                    return judge
            except (_Unfit, Rejected, Invalid):
                if seeded.settled:
                    raise
            seeded.try_another()
            self._given.pop((case, cell.framework), None)
            self._references = {k: v for k, v in self._references.items() if k[0] != case}
            self._exports = {k: v for k, v in self._exports.items() if k[0] != case}

    def _judge(self, case: FileCase, cell: Cell) -> FileJudge:
        given, framework = self.given(case, cell.framework), self._frameworks.get(cell.framework)
        trial, consensus, is_runnable = given.fed, None, True
        notes = [*trial.notes, *_unused(case, cell)]
        if exact := self._exact(case, cell, trial):
            trial = exact
        elif not case.expected:
            consensus = self._consensus(case, cell, given.trial)
            names = " and ".join(consensus.expected.names)
            trial = replace(trial.expecting(consensus.expected.outputs), reference=names)
        elif framework.confirms_expected:  # To show that the model is valid.
            own = framework.oracles()[0]
            if _differ(given, own.outputs(given.trial)):
                notes.append(f"{own.name} itself does not compute {case.expected}")
        elif trial.model.doubt:
            is_runnable = _runs(framework, given.trial)
        model, empty = self._exported(case, cell, given), _emptiness(case, trial, notes)
        if model.doubt and is_runnable:
            notes.append(
                f"the reference runs it, though its checker objects: {one_line(model.doubt)}"
            )
            model = replace(model, doubt=None)
        trial = replace(
            trial,
            model=model,
            samples=tuple(sample.in_order_of(model) for sample in trial.samples),
            calibration=tuple(
                Sample(inputs).in_order_of(model).inputs for inputs in trial.calibration
            ),
            notes=tuple(notes),
        )
        if case.labelled:
            accuracy.check_judgeable(trial, str(case.labelled.names or case.labelled.folder))
        note = consensus.expected.note if consensus else ""
        by_values = not (case.labelled or case.measures)
        runs = Runs(self._frameworks, self._scratch, cell.framework, trial)
        gate = self._gate(case, framework, replace(trial, model=given.trial.model))
        return FileJudge(
            trial, gate, consensus, given.reordered, empty, note, runs if by_values else None
        )

    def _gate(self, case: FileCase, framework: Framework, trial: Trial) -> Gate:
        if case.measures:
            own = replace(trial, samples=self.given(case, framework.tool).trial.samples)
            return Measures(case, framework, own, trial.samples[0].expected).judge
        if case.labelled:
            return partial(accuracy.judge, max_loss=case.labelled.max_loss)
        return compare_trial

    def _exact(self, case: FileCase, cell: Cell, trial: Trial) -> Trial | None:
        """The trial of a quantised model with its exact result, if that is wanted and known."""
        if not trial.model.quantised or case.expected or case.labelled or trial.model.random:
            return None
        runs = Runs(self._frameworks, self._scratch, cell.framework, trial)
        try:
            return with_exact_outputs(runs, half_of(cell))
        except Gap:
            return None

    def _consensus(self, case: FileCase, cell: Cell, trial: Trial) -> Consensus:
        framework, toolchain = self._frameworks.get(cell.framework), cell.toolchain
        needed = "--expected" if case.inputs or case.labelled else "--inputs and --expected"
        if why := framework.cannot_judge(toolchain):
            raise Lost(f"{why}; give {needed}")
        for name in (name for name, known in trial.model.random.items() if known is None):
            raise Lost(
                f"output {name} depends on a random draw, so no reference can judge it; "
                "if an input sets the noise, make that zero with --inputs or --range"
            )
        # The toolchain under test decides which oracles are independent.
        key = (case, framework, toolchain.kind)
        if key not in self._references:
            oracles = [*framework.oracles(), *framework.further_oracles(trial.model)]
            try:
                self._references[key] = Consensus(oracles, trial, toolchain)
            except Lost as error:
                rejected = isinstance(error, Rejected)
                if trial.model.doubt and rejected and self._opened(case, cell.framework)[1].settled:
                    raise Invalid(
                        f"{cell.framework.label}: {one_line(trial.model.doubt)}"
                    ) from error
                raise (_Unfit if rejected else Lost)(f"{error}; give {needed}") from error
        return self._references[key]

    def _exported(self, case: FileCase, cell: Cell, given: _Given) -> Model:
        if cell.format == given.info["format"]:
            return given.trial.model
        key = (case, cell.framework, cell.format)
        if key not in self._exports:
            ports = [
                {**port, "shape": given.trial.shape_fed(port["name"])}
                for port in given.info["inputs"]
            ]
            info = {**given.info, "inputs": ports}
            made = self._frameworks.get(cell.framework).export(
                info, cell.format, self._scratch.new_folder()
            )
            self._exports[key] = Model.from_info(made)
        return self._exports[key]


def _without_silent_draws(framework: Framework, trial: Trial) -> Trial:
    """Judge an output as any other, if the inputs keep the draws from it: no run changes it."""
    model = trial.model
    drawn = [p.name for p in model.outputs if model.random.get(p.name, 0) is None]
    if not drawn or not all("float" in p.dtype for p in model.outputs if p.name in drawn):
        return trial
    twice = tuple(each for sample in trial.samples for each in (sample, sample))
    try:
        runs = framework.oracles()[0].outputs(replace(trial, samples=twice))
    except (Lost, Invalid):
        return trial

    def is_steady(name: str) -> bool:
        values = (
            [wire.encode(run[name]) for run in runs[n : n + 2]] for n in range(0, len(runs), 2)
        )
        many = all(np.unique(np.asarray(run[name])).size > _FEW_VALUES for run in runs)
        return many and all(one == other for one, other in values)

    random = {n: known for n, known in model.random.items() if n not in drawn or not is_steady(n)}
    return replace(trial, model=replace(model, random=random))


def _runs(framework: Framework, trial: Trial) -> bool:
    try:
        framework.oracles()[0].outputs(replace(trial, samples=trial.samples[:1]))
    except (Rejected, Gap):
        return False
    return True


def _differ(given: _Given, outputs: Sequence[Tensors]) -> bool:
    values = list(map(given.trial.model.as_outputs, outputs))
    trials = [given.trial, *([given.trial.expecting(given.reordered)] if given.reordered else [])]
    bounds = bounds_for("fp32", given.trial)
    return all(compare_trial(each, values, bounds).status is not Status.PASS for each in trials)


def _unused(case: FileCase, cell: Cell) -> list[str]:
    tool = cell.toolchain
    if case.calibration and cell.precision != "int8":
        return [f"the calibration data is for int8, and is not used in {cell.precision}"]
    if (
        case.calibration
        and not tool.adapter
        and "{calibration}" not in " ".join(tool.table.convert)
    ):
        return [
            f"the calibration data is not used: `convert` of {tool.name} has no {{calibration}}"
        ]
    return []


def _emptiness(case: FileCase, trial: Trial, notes: list[str]) -> str:
    """Why a pass would prove nothing. Raises Lost if a mismatch would prove nothing too."""
    seeded, why = not (case.inputs or case.labelled), ""
    for name, kind in emptiness.blank_outputs(trial):
        if case.expected or kind == emptiness.CONSTANT or emptiness.is_meant(trial, name):
            notes.append(f"the expected output {name} {kind}, so it shows little")
            continue
        inputs, advice = (
            ("seeded", "--inputs, --range or --shape")
            if seeded
            else ("these", "others, or --expected")
        )
        why = (
            f"with {inputs} inputs the output {name} {kind}, so nothing is compared; give {advice}"
        )
        if kind == emptiness.NOT_FINITE:
            raise _Unfit(why)
    return why
