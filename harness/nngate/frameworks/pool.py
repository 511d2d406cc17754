"""Finds the host's side of a framework by its name."""

from importlib import import_module

from nngate.config import tools
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.formats.registry import DEFAULT_FRAMEWORK
from nngate.frameworks.base import Framework
from nngate.resources.scratch import Scratch
from nngate.resources.workers import WorkerPool


def framework_class(name: str) -> type[Framework]:
    found: type[Framework] = import_module(f"nngate.frameworks.{name}").FRAMEWORK
    return found


class Frameworks:
    """One Framework for each release in use."""

    def __init__(self, workers: WorkerPool, scratch: Scratch) -> None:
        self._workers, self._scratch = workers, scratch
        self._made: dict[Tool, Framework] = {}

    def get(self, tool: Tool) -> Framework:
        if tool not in self._made:
            self._made[tool] = framework_class(tool.name)(tool, self._workers, self._scratch)
        return self._made[tool]

    def default(self, project: Project) -> Framework:
        """The default release of the default framework, for builds that are not under test."""
        return self.get(tools.reader(DEFAULT_FRAMEWORK, project.root))
