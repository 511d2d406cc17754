"""Expected outputs, from implementations other than the one under test."""

from nngate.cases.built import Tensors, Trial
from nngate.config import tools
from nngate.config.project import Project
from nngate.config.settings import ToolchainTable
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare
from nngate.pipeline.adapter_runner import AdapterRunner
from nngate.pipeline.lab import FRAMEWORK_LIMITS, Lab
from nngate.results import Status

RUNTIME = "onnxruntime"


def compute(
    lab: Lab, project: Project, framework: Tool, trial: Trial, seconded: bool
) -> tuple[Tensors, list[str]]:
    """The outputs of the pinned onnxruntime with optimisations off, and who vouches for them.

    With `seconded`, ONNX's reference evaluator has to agree. A project's settings for
    onnxruntime do not reach this one.
    """
    runtime = tools.configured(
        RUNTIME, None, ToolchainTable(options={"optimization": "none"}), project
    )
    names = [f"{runtime.label} without optimisations"]
    with lab.folder() as folder:
        attempt = AdapterRunner(lab, runtime, "fp32", FRAMEWORK_LIMITS).attempt(trial, folder)
    if attempt.failure:
        raise Lost(f"the reference, {names[0]}, has no answer: {attempt.failure.detail}")
    outputs = dict(zip((port.name for port in trial.model.outputs), attempt.outputs, strict=True))
    if seconded:
        names.append(f"the reference evaluator of {framework.label}")
        try:
            second = lab.ask(
                framework, "evaluate", model=str(trial.model.path), inputs=dict(trial.inputs)
            )
        except Invalid as error:
            raise Lost(
                f"ONNX's reference evaluator cannot second {runtime.label}: {error}"
            ) from error
        agreement = compare(
            outputs, second, bounds_for("fp32", trial.model.types), trial.model.random
        )
        if agreement.status is not Status.PASS:
            raise Lost(f"{' and '.join(names)} disagree: {agreement.detail}")
    return outputs, names
