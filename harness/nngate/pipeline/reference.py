"""Expected outputs, from implementations other than the one under test."""

from functools import cache
from pathlib import Path

from nngate.cases.built import Tensors, Trial
from nngate.config import tools
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.settings import Settings, ToolchainTable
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


@cache
def runtime(root: Path) -> Tool:
    """Pinned, and with optimisations off. No project's settings reach it."""
    # It works beside the toolchain, and should take from it neither a core nor memory.
    idle = {"session.intra_op.allow_spinning": "0"}
    table = ToolchainTable(options={"optimization": "none", "arena": False, "session_config": idle})
    return tools.configured(_RUNTIME, None, table, Project(root, Settings()))


def warm(lab: Lab, project: Project, framework: Tool) -> None:
    if framework.name == "onnx":
        lab.warm(runtime(project.root), "fp32")


def runtime_name(project: Project) -> str:
    return f"{runtime(project.root).label} without optimisations"


def evaluator_name(framework: Tool) -> str:
    return f"the reference evaluator of {framework.label}"


def by_runtime(lab: Lab, project: Project, trial: Trial) -> list[Tensors]:
    runner = AdapterRunner(lab, runtime(project.root), "fp32", FRAMEWORK_LIMITS)
    with lab.folder() as folder:
        attempt = runner.attempt(trial, folder)
    if attempt.failure:
        name = runtime_name(project)
        raise Lost(f"the reference, {name}, has no answer: {attempt.failure.detail}")
    values = iter(attempt.outputs)
    return [{port.name: next(values) for port in trial.model.outputs} for _ in trial.samples]


def of_onnx(
    lab: Lab, project: Project, framework: Tool, trial: Trial, seconded: bool
) -> tuple[list[Tensors], list[str]]:
    """From the pinned onnxruntime. With `seconded`, ONNX's reference evaluator has to agree."""
    outputs, names = by_runtime(lab, project, trial), [runtime_name(project)]
    if not seconded:
        return outputs, names
    names.append(evaluator_name(framework))
    # It takes seconds for a picture. A labelled set has many, and the labels vouch for the rest.
    for sample, first in zip(trial.samples[: 2 if trial.labels else None], outputs, strict=False):
        try:
            second = evaluate(lab, framework, trial.model, sample.inputs)
        except Invalid as error:
            raise Lost(
                f"ONNX's reference evaluator cannot second {runtime(project.root).label}: {error}"
            ) from error
        agreement = compare(
            first, list(second.values()), bounds_for("fp32", trial), trial.model.random
        )
        if agreement.status is not Status.PASS:
            raise Lost(f"{' and '.join(names)} disagree: {agreement.detail}")
    return outputs, names
