"""Finds the kind of a case."""

from importlib import import_module
from typing import Any

from nngate.cases.case import Case
from nngate.config.project import Project
from nngate.frameworks.pool import Frameworks
from nngate.kinds.base import CaseKind
from nngate.resources import Resources


def kind_class(case: Case) -> type[CaseKind[Any]]:
    found: type[CaseKind[Any]] = import_module(f"nngate.kinds.{case.kind}").KIND
    return found


class Kinds:
    """One CaseKind for each kind in use."""

    def __init__(self, project: Project, resources: Resources) -> None:
        self.frameworks = Frameworks(resources.workers, resources.scratch)
        self._project, self._scratch = project, resources.scratch
        self._made: dict[str, CaseKind[Any]] = {}

    def of(self, case: Case) -> CaseKind[Any]:
        if case.kind not in self._made:
            self._made[case.kind] = kind_class(case)(self._project, self.frameworks, self._scratch)
        return self._made[case.kind]
