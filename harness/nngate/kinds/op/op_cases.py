"""Builds op cases and patterns in their framework."""

from dataclasses import replace
from pathlib import Path

from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import OpCase
from nngate.cases.planned import Test
from nngate.config.project import Project
from nngate.frameworks.base import Framework
from nngate.judge import goldens
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import compare


def trial(framework: Framework, project: Project, case: OpCase, test: Test, folder: Path) -> Trial:
    framework.check_program(case, test.opset)  # Else the user would be told to record a golden.
    golden, values = goldens.load(project, case), case.program.draw(case.id)
    build = framework.build_program(
        case, test.cell.format, test.opset, values, folder, golden.outputs
    )
    made = bare_trial(case, build.model, values, golden.outputs)
    build.confirm(lambda own: compare(made.samples[0].expected, own, bounds(case, build.model)))
    return replace(made, reference=golden.reference)


def bare_trial(
    case: OpCase, model: Model, values: Tensors, expected: Tensors | None = None
) -> Trial:
    sample = Sample(values, expected or {}).in_order_of(model)
    return Trial(model, (sample,), definition=case.definition)


def bounds(case: OpCase, model: Model, precision: str = "fp32") -> Bounds:
    """The bounds that hold for every toolchain, and so for the oracles too."""
    overrides = [each for each in case.tolerances if each.applies(case.id, "", precision)]
    return bounds_for(precision, Trial(model, ()), overrides)
