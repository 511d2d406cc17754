"""Makes a trial of a user's model file, with their data or with seeded inputs and the reference."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nngate import cache
from nngate.cases import tensorfile, userdata
from nngate.cases.built import Declared, Model, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, UsageError, one_line
from nngate.files import check_readable
from nngate.pipeline import reference
from nngate.pipeline.lab import Lab
from nngate.worker.values import Value


class UserModels:
    def __init__(self, lab: Lab, project: Project) -> None:
        self._lab, self._project = lab, project
        self._given: dict[tuple[FileCase, Tool], Trial] = {}
        self._completed: dict[tuple[FileCase, Tool, bool], Trial] = {}

    def given(self, case: FileCase, framework: Tool) -> Trial:
        """What the files themselves hold. Every fault of theirs shows here, before any run."""
        if (case, framework) not in self._given:
            self._given[case, framework] = _read(self._lab, case, framework)
        return self._given[case, framework]

    def trial(self, case: FileCase, cell: Cell) -> Trial:
        trial = self.given(case, cell.framework)
        if case.expected:
            return trial
        seconded = cell.toolchain.kind == reference.RUNTIME
        key = (case, cell.framework, seconded)
        if key not in self._completed:
            for name, known in trial.model.random.items():
                if known is None:
                    raise Lost(
                        f"output {name} depends on a random draw, so no reference can judge it"
                    )
            try:
                outputs, names = reference.compute(
                    self._lab, self._project, cell.framework, trial, seconded
                )
            except Lost as error:
                advice = "--expected" if case.inputs else "--inputs and --expected"
                raise Lost(f"{error}; give {advice}") from error
            if not case.inputs and not all(map(_tells_something, outputs.values())):
                raise Lost(
                    "with seeded inputs an output has no finite value to compare; give --inputs"
                )
            self._completed[key] = replace(trial, expected=outputs, reference=" and ".join(names))
        return self._completed[key]


def _tells_something(value: Value) -> bool:
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
        return bool(np.isfinite(value).any())
    return True


def _read(lab: Lab, case: FileCase, framework: Tool) -> Trial:
    check_readable(case.path)
    path = case.path.absolute()
    facts = lab.ask(framework, "inspect", path=str(path))
    if "unreadable" in facts:
        raise UsageError(f"{case.path}: {one_line(facts['unreadable'])}")
    if "invalid" in facts:
        raise Invalid(f"{framework.label}: {one_line(facts['invalid'])}")
    model = Model.from_facts(path, facts)
    if not model.outputs:
        raise Invalid("the model has no outputs")
    if case.expected and model.inputs and not case.inputs:
        raise UsageError("--expected needs the --inputs that those outputs were computed from")
    notes: list[str] = []

    def values(source: Path, side: str, ports: list[Declared]) -> Tensors:
        found = (
            _test_data(lab, framework, source, side, ports)
            if source.is_dir()
            else tensorfile.read(source)[0]
        )
        return userdata.fit(found, ports, source, notes)

    ports = userdata.narrowed(model.inputs, case.shapes)
    inputs = (
        values(case.inputs, "input", ports)
        if case.inputs
        else userdata.seeded(ports, case.path, notes)
    )
    # Runtimes treat a declared output shape as a hint, and a stale one is common.
    outputs = [replace(port, shape=None) if model.doubt else port for port in model.outputs]
    expected = values(case.expected, "output", outputs) if case.expected else {}
    files = [
        path,
        *(path.parent / name for name in model.sidecars),
        *filter(None, [case.inputs, case.expected]),
    ]
    definition = cache.digest(cache.content_digest(*files), case.shapes)
    return Trial(
        model,
        inputs,
        expected,
        str(case.expected) if case.expected else None,
        definition,
        tuple(notes),
    )


def _test_data(
    lab: Lab, framework: Tool, folder: Path, side: str, ports: list[Declared]
) -> Tensors:
    """The `input_N.pb` or `output_N.pb` of an ONNX test_data_set folder."""
    files = [folder / f"{side}_{n}.pb" for n in range(len(ports))]
    found = len(list(folder.glob(f"{side}_*.pb")))
    if found != len(files):
        raise UsageError(
            f"{folder}: it holds {found} {side}_N.pb files, and the model has {len(files)} {side}s"
        )
    for file in files:
        check_readable(file)
    try:
        paths, kinds = [str(file.absolute()) for file in files], [port.dtype for port in ports]
        found_values = lab.ask(framework, "read_test_data", files=paths, kinds=kinds)
    except Invalid as error:
        raise UsageError(f"{folder}: {error}") from error
    return {port.name: value for port, value in zip(ports, found_values, strict=True)}
