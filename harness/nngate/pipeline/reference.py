"""Expected outputs, from implementations other than the one under test."""

from nngate.cases.built import Tensors, Trial
from nngate.config import tools
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.settings import ToolchainTable
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare
from nngate.pipeline.adapter_runner import AdapterRunner
from nngate.pipeline.export import evaluate
from nngate.pipeline.lab import FRAMEWORK_LIMITS, Lab
from nngate.results import Status

_RUNTIME = "onnxruntime"


def compute(
    lab: Lab, project: Project, cell: Cell, trial: Trial
) -> tuple[list[Tensors], list[str]]:
    """The outputs for each sample of a model as its user gave it, and who vouches for them."""
    framework, toolchain = cell.framework, cell.toolchain
    if trial.model.format == "onnx":
        return of_onnx(lab, project, framework, trial, seconded=toolchain.kind == _RUNTIME)
    name = framework.label
    if trial.model.format == "tflite":
        name = f"the reference kernels of {name}"
        if toolchain.kind == framework.name and toolchain.options["kernels"] == "reference":
            raise Lost("LiteRT's reference kernels cannot vouch for themselves")
    return [evaluate(lab, framework, trial.model, sample.inputs) for sample in trial.samples], [
        name
    ]


def of_onnx(
    lab: Lab, project: Project, framework: Tool, trial: Trial, seconded: bool
) -> tuple[list[Tensors], list[str]]:
    """From the pinned onnxruntime with optimisations off, which no project's settings reach.

    With `seconded`, ONNX's reference evaluator has to agree.
    """
    runtime = tools.configured(
        _RUNTIME, None, ToolchainTable(options={"optimization": "none"}), project
    )
    names = [f"{runtime.label} without optimisations"]
    with lab.folder() as folder:
        attempt = AdapterRunner(lab, runtime, "fp32", FRAMEWORK_LIMITS).attempt(trial, folder)
    if attempt.failure:
        raise Lost(f"the reference, {names[0]}, has no answer: {attempt.failure.detail}")
    values = iter(attempt.outputs)
    outputs: list[Tensors] = [
        {p.name: next(values) for p in trial.model.outputs} for _ in trial.samples
    ]
    if not seconded:
        return outputs, names
    names.append(f"the reference evaluator of {framework.label}")
    for sample, first in zip(trial.samples, outputs, strict=True):
        try:
            second = evaluate(lab, framework, trial.model, sample.inputs)
        except Invalid as error:
            raise Lost(
                f"ONNX's reference evaluator cannot second {runtime.label}: {error}"
            ) from error
        agreement = compare(
            first, list(second.values()), bounds_for("fp32", trial), trial.model.random
        )
        if agreement.status is not Status.PASS:
            raise Lost(f"{' and '.join(names)} disagree: {agreement.detail}")
    return outputs, names
