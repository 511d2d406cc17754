"""Uses a pinned release of a toolchain as an oracle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nngate.cases.built import Tensors, Trial
from nngate.config import tools
from nngate.config.project import Project
from nngate.config.settings import Settings, ToolchainTable
from nngate.config.tools import Tool
from nngate.errors import Lost, is_full_disk
from nngate.oracles.oracle import Gap, Oracle, Rejected, Unready
from nngate.resources.scratch import Scratch
from nngate.resources.workers import REFERENCE_LIMITS, WorkerPool
from nngate.results import Status
from nngate.runners.adapter import AdapterRunner
from nngate.worker.spool import NamedValues

_ERRORS = {Status.UNSUPPORTED: Gap, Status.ERROR: Rejected, Status.LOST: Unready}


def pinned(name: str, root: Path, **options: Any) -> Tool:
    """The default release of a toolchain, without any of the project's settings."""
    return tools.configured(name, None, ToolchainTable(options=options), Project(root, Settings()))


def toolchain_oracle(
    workers: WorkerPool, scratch: Scratch, name: str, tool: Tool, source: Tool, leads: bool = False
) -> Oracle:
    """An oracle that runs `tool`. `source` is the framework that the models come from."""

    def outputs(trial: Trial) -> list[Tensors]:
        converter = tools.converter(tool, source, trial.model.format)
        limits = replace(REFERENCE_LIMITS, seconds=trial.patience or REFERENCE_LIMITS.seconds)
        runner = AdapterRunner(workers, tool, "fp32", limits, converter)
        try:
            with scratch.folder() as folder:
                attempt = runner.attempt(trial, folder)
        except Lost as error:
            raise Unready(str(error)) from error
        if failure := attempt.failure:
            kind = Unready if is_full_disk(failure.detail) else _ERRORS.get(failure.status, Lost)
            raise kind(f"the reference, {name}, has no answer: {failure.detail}")
        names = [port.name for port in trial.model.outputs]
        if list(map(len, attempt.outputs)) != [len(names)] * len(trial.samples):
            raise Lost(f"the reference, {name}, does not give every output")
        return [NamedValues.consecutive(names, each, 0) for each in attempt.outputs]

    return Oracle(name, tool.kind, outputs, tool, leads)
