"""Multiplies the cases by the matrix, and keeps what the request selects."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from nngate.cases.case import Case, ModelCase, NodeCase, NodeCases
from nngate.cases.declare import load_cases
from nngate.config import matrix
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, UsageError, unknown
from nngate.pipeline import node_cases
from nngate.pipeline.lab import Lab

DEFAULT_OPSET = 17


@dataclass(frozen=True)
class Test:
    """A case in a cell of the matrix, with the opset and the batch size that it really has."""

    __test__ = False  # Not for pytest to collect.

    case: Case
    cell: Cell
    opset: int | None = None
    batch: int | None = None

    @cached_property
    def id(self) -> str:
        cell = self.cell
        parts = (
            self.case.id,
            cell.framework.label,
            self.opset and f"opset{self.opset}",
            self.batch and f"batch{self.batch}",
            cell.toolchain.label,
            cell.toolchain.options_tag,
            cell.precision,
            cell.target,
        )
        return ",".join(part for part in parts if part)


def _test_of(case: Case, cell: Cell) -> Test | None:
    if isinstance(case, ModelCase):
        opset = (cell.opset or DEFAULT_OPSET) if cell.format == "onnx" else None
        return Test(case, cell, opset, cell.batch or 1)
    if isinstance(case, NodeCase):
        return Test(case, cell, case.opset) if cell.opset in (None, case.opset) else None
    return Test(case, cell)


class Planner:
    def __init__(self, project: Project, request: Request, lab: Lab) -> None:
        self.matrix = matrix.resolve(project, request)
        self._request, self._lab = request, lab
        self._declared = load_cases(project)
        self._tests: dict[str, list[Test]] = {}
        self._cases: dict[tuple[str, Tool], list[Case]] = {}
        self._meaningless: dict[str, set[str]] = {}
        self._filters_met: set[str] = set()
        self.all_suites = tuple(dict.fromkeys(case.suite for case in self._declared))
        for suite in request.suite:
            self.check_suite(suite)
        self.suites = tuple(dict.fromkeys(request.suite)) or self.all_suites

    @property
    def suites_with_goldens(self) -> list[str]:
        recorded = {case.suite for case in self._declared if isinstance(case, ModelCase)}
        return [suite for suite in self.suites if suite in recorded]

    def check_suite(self, suite: str) -> None:
        if suite not in self.all_suites:
            raise UsageError(unknown("suite", suite, self.all_suites))

    def tests(self, suite: str) -> list[Test]:
        """A suite's selected tests, cell by cell, so that the workers stay warm."""
        if suite not in self._tests:
            part, parts = self._request.shard_numbers
            every = (
                {test.id: test for test in self._multiply(suite)} if suite in self.suites else {}
            )
            self._tests[suite] = [
                test for test in every.values() if zlib.crc32(test.id.encode()) % parts == part - 1
            ]
        return self._tests[suite]

    def idle_filters(self, suites: Iterable[str]) -> list[str]:
        """The filters that select nothing. A typing error would leave its cases out unnoticed."""
        for suite in suites:
            self.tests(suite)
        request = self._request
        given = [*(f"--case {glob}" for glob in request.case), *(f"--op {op}" for op in request.op)]
        return [text for text in given if text not in self._filters_met]

    def left_out(self, planned: Iterable[Test]) -> list[str]:
        """What was asked for, and is not among the planned tests for a reason that is no fault."""
        tested = {test.cell.toolchain.label for test in planned}
        named = {cell.toolchain.label for cell in self.matrix.cells if self._request.toolchain}
        return [
            *(f"no selected case is for {label}" for label in sorted(named - tested)),
            *(
                f"{len(cases)} selected cases mean nothing in {p}"
                for p, cases in self._meaningless.items()
            ),
        ]

    def _multiply(self, suite: str) -> Iterator[Test]:
        for cell in self.matrix.cells:
            for case in self._cases_of(suite, cell.framework):
                test = _test_of(case, cell)
                if test is None or not self._selected(test):
                    continue
                if cell.precision in case.precisions:
                    yield test
                else:
                    self._meaningless.setdefault(cell.precision, set()).add(case.id)

    def _cases_of(self, suite: str, framework: Tool) -> list[Case]:
        if (suite, framework) not in self._cases:
            cases: list[Case] = []
            for case in self._declared:
                if case.suite == suite:
                    cases += (
                        self._expand(case, framework) if isinstance(case, NodeCases) else [case]
                    )
            self._cases[suite, framework] = cases
        return self._cases[suite, framework]

    def _expand(self, declared: NodeCases, framework: Tool) -> list[Case]:
        def may_match(glob: str) -> bool:
            first = glob.partition("/")[0]
            return first == declared.suite or any(mark in first for mark in "*?[")

        if framework.name != "onnx" or not any(map(may_match, self._request.case or ["*"])):
            return []
        try:
            return list(node_cases.listed(self._lab, declared, framework))
        except Lost as error:
            return [replace(declared, unlisted=str(error))]

    def _selected(self, test: Test) -> bool:
        case, request = test.case, self._request
        unlisted = isinstance(case, NodeCases)
        if case.tier not in ("smoke", request.tier) and case.id not in request.case:
            return False
        globs = [glob for glob in request.case if unlisted or fnmatchcase(case.id, glob)]
        if request.case and not globs:
            return False
        held = self._ops(test) if request.op else ()
        ops = [op for op in request.op if held is None or op.lower() in map(str.lower, held)]
        if request.op and not ops:
            return False
        self._filters_met |= {*(f"--case {glob}" for glob in globs), *(f"--op {op}" for op in ops)}
        return True

    def _ops(self, test: Test) -> Iterable[str] | None:
        """None where the framework cannot tell: the test is then kept, to be reported."""
        if isinstance(test.case, NodeCase):
            return test.case.ops
        if not isinstance(test.case, ModelCase):
            return None
        try:
            layers = list(map(asdict, test.case.layers))
            return list(self._lab.ask(test.cell.framework, "operators", layers=layers))
        except (Lost, Invalid):
            return None
