"""The implementations that compute expected outputs, and what each is called."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from nngate.cases.built import Tensors, Trial
from nngate.config import tools
from nngate.config.project import Project
from nngate.config.settings import Settings, ToolchainTable
from nngate.config.tools import Tool
from nngate.errors import Lost, is_full_disk
from nngate.frameworks.export import evaluate
from nngate.resources.lab import FRAMEWORK_LIMITS, Lab
from nngate.results import Status
from nngate.runners.adapter import AdapterRunner
from nngate.worker.spool import NamedValues, Spool

_RUNTIME = "onnxruntime"
_FULLEST_OPSET = 21  # ONNX's evaluator lacks or mistakes many operators of older opsets.


class Gap(Lost):
    """A reference lacks an operator or a type, which says nothing against the model."""


class Rejected(Lost):
    """A reference gives an error for the model, or for its inputs."""


@dataclass(frozen=True)
class Oracle:
    name: str
    code: str  # Two that share their code cannot confirm each other.
    outputs: Callable[[Trial], list[Tensors]]  # For each sample. Raises Lost or Invalid.
    kind: str = ""  # The toolchain that it is not independent of.
    leads: bool = True  # False for one that may only confirm another.


def oracles(lab: Lab, project: Project, framework: Tool, trial: Trial) -> list[Oracle]:
    """Those for a model as its user gave it, the most trusted first."""

    def toolchain(kind: str, about: str = "", **options: Any) -> Oracle:
        tool = _pinned(kind, project.root, **options)
        name = about + tool.label
        converter = tools.converter(tool, framework, trial.model.format)
        return Oracle(name, kind, partial(_by_toolchain, lab, tool, converter, name), kind, False)

    own = partial(_by_framework, lab, framework)
    if trial.model.format == "tflite":
        return [
            Oracle(f"the reference kernels of {framework.label}", "reference", own),
            toolchain("litert", "the optimised kernels of ", kernels="builtin"),
            toolchain("openvino"),
        ]
    if trial.model.format != "onnx":
        return [
            Oracle(framework.label, framework.name, own),
            *map(toolchain, ("openvino", "litert")),
        ]
    name, old = evaluator_name(framework), (trial.model.opset or _FULLEST_OPSET) < _FULLEST_OPSET
    converted = Oracle(
        f"{name} at opset {_FULLEST_OPSET}", name, partial(own, opset=_FULLEST_OPSET)
    )
    return [
        Oracle(runtime_name(project), _RUNTIME, partial(by_runtime, lab, project), _RUNTIME),
        Oracle(name, name, own),
        *[converted] * old,
        toolchain("openvino"),
    ]


@cache
def runtime(root: Path) -> Tool:
    """Pinned, and with optimisations off. No project's settings reach it."""
    # It works beside the toolchain, and should take from it neither a core nor memory.
    idle = {"session.intra_op.allow_spinning": "0"}
    return _pinned(_RUNTIME, root, optimization="none", arena=False, session_config=idle)


def _pinned(name: str, root: Path, **options: Any) -> Tool:
    return tools.configured(name, None, ToolchainTable(options=options), Project(root, Settings()))


def warm(lab: Lab, project: Project, framework: Tool) -> None:
    if framework.name == "onnx":
        lab.warm(runtime(project.root), "fp32")


def runtime_name(project: Project) -> str:
    return f"{runtime(project.root).label} without optimisations"


def evaluator_name(framework: Tool) -> str:
    return f"the reference evaluator of {framework.label}"


def by_runtime(lab: Lab, project: Project, trial: Trial) -> list[Tensors]:
    return _by_toolchain(lab, runtime(project.root), None, runtime_name(project), trial)


def _by_toolchain(
    lab: Lab, tool: Tool, converter: Tool | None, name: str, trial: Trial
) -> list[Tensors]:
    with lab.folder() as folder:
        attempt = AdapterRunner(lab, tool, "fp32", FRAMEWORK_LIMITS, converter).attempt(
            trial, folder
        )
    names = [port.name for port in trial.model.outputs]
    if failure := attempt.failure:
        error = {Status.UNSUPPORTED: Gap, Status.ERROR: Rejected}.get(failure.status, Lost)
        error = Lost if is_full_disk(failure.detail) else error
        raise error(f"the reference, {name}, has no answer: {failure.detail}")
    if list(map(len, attempt.outputs)) != [len(names)] * len(trial.samples):
        raise Lost(f"the reference, {name}, does not give every output")
    return [NamedValues.consecutive(names, outputs, 0) for outputs in attempt.outputs]


def _by_framework(lab: Lab, framework: Tool, trial: Trial, **how: int) -> list[Tensors]:
    spool = Spool(str(lab.new_folder()))
    return [
        spool.named(evaluate(lab, framework, trial.model, s.inputs, **how)) for s in trial.samples
    ]
