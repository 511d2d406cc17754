"""Builds op cases and patterns in their framework."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import OpCase
from nngate.cases.forms import NoForm, form_at
from nngate.cases.planned import Test
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Invalid
from nngate.formats.onnx import DEFAULT_OPSET
from nngate.frameworks import building
from nngate.frameworks.building import Build
from nngate.frameworks.opsets import schemas_of
from nngate.judge import goldens
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import compare
from nngate.resources.lab import Lab


def trial(lab: Lab, project: Project, case: OpCase, test: Test, scratch: Path) -> Trial:
    framework, values = test.cell.framework, case.program.draw(case.id)
    if case.framework == "onnx":
        opset = test.opset or DEFAULT_OPSET
        _form(lab, case, framework, opset)  # It would be no help to be told to record a golden.
        golden = goldens.load(project, case)
        model = in_onnx(lab, case, framework, opset, values, scratch, golden.outputs)
    else:
        golden = goldens.load(project, case)
        build = in_tensorflow(lab, case, framework, test.cell.format)
        model = build.model
        expected = Sample(values, golden.outputs).in_order_of(model).expected
        build.confirm(lambda own: compare(expected, own, bounds(case, model)))
    return replace(bare_trial(case, model, values, golden.outputs), reference=golden.reference)


def bare_trial(
    case: OpCase, model: Model, values: Tensors, expected: Tensors | None = None
) -> Trial:
    sample = Sample(values, expected or {}).in_order_of(model)
    return Trial(model, (sample,), definition=case.definition)


def bounds(case: OpCase, model: Model, precision: str = "fp32") -> Bounds:
    """What holds for every toolchain, and so for the witnesses too."""
    overrides = [each for each in case.tolerances if each.applies(case.id, "", precision)]
    return bounds_for(precision, Trial(model, ()), overrides)


def in_onnx(
    lab: Lab,
    case: OpCase,
    framework: Tool,
    opset: int,
    values: Tensors,
    folder: Path,
    expected: Tensors | None = None,
) -> Model:
    """Not cached, since it takes a millisecond."""
    form, outputs = _form(lab, case, framework, opset), case.program.outputs
    facts = lab.ask(
        framework,
        "write_program",
        path=str(folder / f"model-{opset}.onnx"),
        opset=opset,
        nodes=form.nodes,
        data=[*case.program.ports(values), *form.constants()],
        outputs=outputs,
        feeds={name: values[name] for name in case.program.inputs},
        ranks=[_rank((expected or {}).get(name)) for name in outputs],
    )
    return Model.from_facts(facts)


def in_tensorflow(lab: Lab, case: OpCase, framework: Tool, format: str) -> Build:
    def write(folder: Path, format: str) -> dict[str, Any]:
        how = {"program": calls(case), "folder": str(folder), "format": format}
        return dict(lab.ask(framework, "write_program", **how))

    def inputs(model: Model) -> Tensors:
        return Sample(case.program.draw(case.id)).in_order_of(model).inputs

    return building.cached(lab, case, framework, format, None, write, inputs)


def calls(case: OpCase) -> dict[str, Any]:
    """The program as TensorFlow's worker takes it."""
    program = case.program
    return {
        "data": program.ports(program.draw(case.id)),
        "steps": [step.as_data() for step in program.steps],
        "outputs": program.outputs,
    }


def _form(lab: Lab, case: OpCase, framework: Tool, opset: int) -> Any:
    try:
        return form_at(case.program, schemas_of(lab, framework), opset)
    except NoForm as error:
        raise Invalid(f"{framework.label}: {error}") from error


def _rank(value: Any) -> int | None:
    return len(value.shape) if hasattr(value, "shape") else None
