"""Makes a trial of a user's model file."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nngate import cache
from nngate.cases import compiled
from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.tools import COMPILED, Tool
from nngate.errors import Invalid, Lost, UsageError, one_line
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare_trial
from nngate.pipeline import export, reference
from nngate.pipeline.lab import Lab
from nngate.pipeline.user_data import UserData
from nngate.results import Status
from nngate.worker.values import Value


@dataclass(frozen=True)
class _Given:
    facts: export.Facts
    trial: Trial  # As the model itself takes its inputs.
    fed: Trial  # As the toolchain does, which differs where the converter normalises.


class UserModels:
    def __init__(self, lab: Lab, project: Project) -> None:
        self._lab, self._project = lab, project
        self._given: dict[tuple[FileCase, Tool], _Given] = {}
        self._references: dict[object, tuple[list[Tensors], list[str]]] = {}
        self._definitions: dict[tuple[FileCase, Tool], str] = {}
        self._exports: dict[object, Model] = {}

    def given(self, case: FileCase, framework: Tool) -> _Given:
        """What the files themselves hold. Every fault of theirs shows here, before any run."""
        if (case, framework) not in self._given:
            facts = self._open(case, framework)
            model = Model.from_facts(facts)
            if not model.outputs:
                raise Invalid("the model has no outputs")
            data = UserData(self._lab, framework, case, model)
            trial = data.trial()
            fed = data.trial(raw=True) if case.preprocessing.by_converter else trial
            self._given[case, framework] = _Given(facts, trial, fed)
        return self._given[case, framework]

    def definition(self, case: FileCase, framework: Tool) -> str:
        """Apart from the trial, as it reads every file, and only a baseline needs it."""
        if (case, framework) not in self._definitions:
            model = self.given(case, framework).trial.model
            files = [*case.paths, *(model.path.parent / name for name in model.sidecars)]
            settings = (case.shapes, case.input_names, case.output_names, repr(case.preprocessing))
            self._definitions[case, framework] = cache.digest(
                cache.content_digest(*files), settings
            )
        return self._definitions[case, framework]

    def trial(self, case: FileCase, cell: Cell) -> Trial:
        given = self.given(case, cell.framework)
        trial = given.fed
        # TensorFlow runs it even where the outputs are given, to show that the model is valid.
        if not case.expected or cell.framework.name == "tensorflow":
            outputs, names = self._reference(case, cell, given.trial)
            if not case.expected:
                samples = (
                    replace(s, expected=o) for s, o in zip(trial.samples, outputs, strict=True)
                )
                trial = replace(trial, samples=tuple(samples), reference=" and ".join(names))
            elif _differ(trial, outputs):
                trial = replace(
                    trial,
                    notes=(*trial.notes, f"{names[0]} itself does not compute {case.expected}"),
                )
        model = self._exported(case, cell, given)
        return replace(
            trial,
            model=model,
            samples=tuple(sample.in_order_of(model) for sample in trial.samples),
            calibration=tuple(
                Sample(inputs).in_order_of(model).inputs for inputs in trial.calibration
            ),
        )

    def _open(self, case: FileCase, framework: Tool) -> export.Facts:
        if (case.input_names or case.output_names) and framework.name not in ("onnx", "tensorflow"):
            raise UsageError(f"{case.id}: only ONNX and TensorFlow graphs can be cut by name")
        if framework.name == COMPILED:
            return compiled.facts_of(case)
        facts: export.Facts = self._lab.ask(
            framework,
            "open",
            path=str(case.file.path.absolute()),
            kind=case.file.kind,
            folder=str(self._lab.new_folder()),
            inputs=case.input_names,
            outputs=case.output_names,
            trusted=case.trusted,
        )
        if "unreadable" in facts:
            raise UsageError(f"{Path(case.id)}: {one_line(facts['unreadable'])}")
        if "invalid" in facts:
            raise Invalid(f"{framework.label}: {one_line(facts['invalid'])}")
        return facts

    def _reference(
        self, case: FileCase, cell: Cell, trial: Trial
    ) -> tuple[list[Tensors], list[str]]:
        # Who may vouch depends on who is under test.
        key = (case, cell.framework, cell.toolchain.kind, cell.toolchain.changed_json)
        if key not in self._references:
            for name, known in trial.model.random.items():
                if known is None:
                    raise Lost(
                        f"output {name} depends on a random draw, so no reference can judge it"
                    )
            try:
                outputs, names = reference.compute(self._lab, self._project, cell, trial)
            except Lost as error:
                needed = "--expected" if case.inputs or case.labelled else "--inputs and --expected"
                raise Lost(f"{error}; give {needed}") from error
            if not (case.inputs or case.labelled) and not all(
                map(_tells_something, outputs[0].values())
            ):
                raise Lost(
                    "with seeded inputs an output has no finite value to compare; give --inputs"
                )
            self._references[key] = outputs, names
        return self._references[key]

    def _exported(self, case: FileCase, cell: Cell, given: _Given) -> Model:
        if cell.format == given.facts["format"]:
            return given.trial.model
        key = (case, cell.framework, cell.format)
        if key not in self._exports:
            fed = given.trial.samples[0].inputs
            ports = [
                {**port, "shape": getattr(fed[port["name"]], "shape", None)}
                for port in given.facts["inputs"]
            ]
            facts = {**given.facts, "inputs": ports}
            made = export.exported(
                self._lab, cell.framework, facts, cell.format, self._lab.new_folder()
            )
            self._exports[key] = Model.from_facts(made)
        return self._exports[key]


def _differ(trial: Trial, outputs: list[Tensors]) -> bool:
    values = [value for sample in outputs for value in sample.values()]
    return compare_trial(trial, values, bounds_for("fp32", trial)).status is not Status.PASS


def _tells_something(value: Value) -> bool:
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
        return bool(np.isfinite(value).any())
    return True
