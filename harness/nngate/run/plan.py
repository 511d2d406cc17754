"""Multiplies the cases by the matrix, and keeps what the request selects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from nngate.cache import digest
from nngate.cases import quant
from nngate.cases.case import (
    SWEPT,
    Case,
    GeneratedCase,
    RecordedCase,
)
from nngate.cases.load import is_built_in, load_cases
from nngate.cases.planned import Test
from nngate.config import matrix, timing
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.tools import Tool, framework_name
from nngate.errors import Invalid, Lost, UsageError, unknown
from nngate.formats.base import Format
from nngate.judge.baselines.baseline import Key
from nngate.judge.baselines.causes import cause_case
from nngate.kinds.pool import Kinds
from nngate.resources import Resources
from nngate.run import shards
from nngate.run.selection import Selection


class Planner:
    def __init__(
        self, project: Project, request: Request, resources: Resources, named: Iterable[str] = ()
    ) -> None:
        self._selection = Selection(request, named)
        request = self._selection.request
        self.matrix = matrix.resolve(project, request)
        self._project, self._request, self._kinds = project, request, Kinds(project, resources)
        catalogue = load_cases(project, self._may_take)
        graphs = GeneratedCase.among(request.case)
        catalogue = replace(
            catalogue,
            cases=[*catalogue.cases, *graphs],
            ids=[*catalogue.ids, *(c.id for c in graphs)],
        )
        self._declared, self._ids = catalogue.cases, {name.lower(): name for name in catalogue.ids}
        self._matrix_for = cache(partial(matrix.resolve, project, request))
        self._passed_over = catalogue.remarks
        self._listed: dict[tuple[str, str], set[str]] = {}
        self._tests: dict[str, list[Test]] = {}
        self._cases: dict[tuple[str, Tool], list[Case]] = {}
        self._unfit: dict[str, set[str]] = {}  # The ids of selected cases, by why they are not run.
        self._without_cases: list[str] = []  # Remarks on a user's declarations.
        self._whole: dict[str, list[Test]] = {}  # Before sharding.
        self.all_suites = tuple(dict.fromkeys([*catalogue.suites, timing.SUITE]))
        self._kept_to = self.matrix.smoke if self._selection.is_bare else {}
        for suite in chain(request.suite, *self._kept_to.values()):
            self.check_suite(suite)
        self.suites = tuple(dict.fromkeys(request.suite)) or self.all_suites

    @property
    def suites_with_goldens(self) -> list[str]:
        recorded = {case.suite for case in self._declared if isinstance(case, RecordedCase)}
        return [suite for suite in self.suites if suite in recorded]

    def check_suite(self, suite: str) -> None:
        if suite not in self.all_suites:
            raise UsageError(unknown("suite", suite, self.all_suites))

    def tests(self, suite: str) -> list[Test]:
        """A suite's selected tests, cell by cell, so that the workers stay warm."""
        if suite not in self._tests:
            found: Iterable[Test] = ()
            if suite in self.suites:
                found = self._timed() if suite == timing.SUITE else self._multiply(suite)
            every = self._whole[suite] = list({test.id: test for test in found}.values())
            self._tests[suite] = shards.part_of(every, suite, *self._request.shard_numbers)
        return self._tests[suite]

    def shard(self, narrowed: str) -> dict[str, object] | None:
        """The shard's entry in run.json, by which a merged report matches the parts of a run.

        `narrowed` is what pytest was told to select.
        """
        part, parts = self._request.shard_numbers
        ids = sorted(test.id for tests in self._whole.values() for test in tests)
        whole = {"selection": digest(ids, *filter(None, [narrowed])), "tests": len(ids)}
        whole["planned"] = sum(map(len, self._tests.values()))
        return {"part": part, "parts": parts, **whole} if parts > 1 else None

    def exists(self, key: Key) -> bool:
        """Whether a baseline's entry has a case. Generated cases are known only once listed."""
        name, suite = key.case.lower().partition(SWEPT)[0], key.case.partition("/")[0]
        if name.startswith(cause_case("")):
            return True
        if f"{suite}/all" not in self._ids:
            return name in self._ids or (self._project.root / key.case).exists()
        listed = self._listed.get((suite, key.framework))
        return listed is None or name in listed

    def idle_filters(self, suites: Iterable[str]) -> list[str]:
        for suite in suites:
            self.tests(suite)
        return self._selection.idle_filters([*self._ids.values(), *chain(*self._listed.values())])

    def left_out(self, planned: Sequence[Test]) -> list[str]:
        """Remarks on what was requested but not planned, for reasons that are not faults."""
        tested = {test.cell.toolchain.label for test in planned}
        named = {cell.toolchain.label for cell in self.matrix.cells if self._request.toolchain}
        return [
            *(f"no selected case is for {label}" for label in sorted(named - tested)),
            *(f"{len(cases)} selected cases {why}" for why, cases in self._unfit.items()),
            *self._without_cases,
            *(self._passed_over if "models" in {test.suite for test in planned} else ()),
            *(
                f"--{axis}, which no selected case takes"
                for axis in ("opset", "batch")
                if getattr(self._request, axis) and not any(getattr(t, axis) for t in planned)
            ),
        ]

    def _is_on_request(self, suite: str) -> bool:
        """Whether it runs only in the rows whose `smoke` lists it.

        That holds for `quant` unless it is named, so that no gate grows without its owner's word.
        """
        return suite == quant.SUITE and suite not in self._selection.named

    def _may_take(self, case: str) -> bool:
        suite = case.partition("/")[0]
        unwanted = self._is_on_request(suite) and suite not in chain(*self.matrix.smoke.values())
        return not unwanted and self._selection.may_take(case)

    def _timed(self) -> Iterator[Test]:
        for suite in self._selection.timed_suites:
            for test in self._multiply(suite, timed=True):
                if not test.case.checks_a_board:
                    yield replace(test, timed=True)

    def _multiply(self, suite: str, timed: bool = False) -> Iterator[Test]:
        for cell in self.matrix.cells:
            if suite not in self._kept_to.get(cell, (suite,)):
                continue
            for case in self._cases_of(suite, cell):
                if not self._fits(case, cell) or not self._selected(case, cell, timed):
                    continue
                # Where no value is judged, a case makes sense in every precision.
                if cell.precision in case.precisions or not cell.toolchain.facts.runs:
                    for each in cell.board_by_board if case.checks_a_board else [cell]:
                        yield from self._tests_of(case, each)
                else:
                    self._leave_out(case, f"mean nothing in {cell.precision}")
        for case in self._declared:
            if case.file_format and case.suite == suite:
                yield from self._tests_of_file(case, case.file_format, timed)

    def _tests_of_file(self, case: Case, source: Format, timed: bool) -> list[Test]:
        """A file's tests, in the matrix that `check` would use, if its framework is requested."""
        asked = set(map(framework_name, self._request.framework))
        if asked and source.framework not in asked:
            return []
        on_request = self._is_on_request(case.suite)
        try:
            own = self._matrix_for(source)
        except matrix.NothingFits as error:
            if not on_request and self._selected(case, self.matrix.cells[0], timed):
                self._leave_out(case, f"fit no toolchain: {error}")
            return []
        cells = [c for c in own.cells if not on_request or case.suite in own.smoke.get(c, ())]
        kind, tests = self._kinds.of(case), []
        for cell in (cell for cell in cells if self._selected(case, cell, timed)):
            if kind.fits(case, cell):
                tests += kind.tests(case, cell, self._request.tier)
            else:
                self._leave_out(
                    case, f"cannot go to {cell.toolchain.name} {cell.precision} as they are"
                )
        return tests

    def _leave_out(self, case: Case, why: str) -> None:
        self._unfit.setdefault(why, set()).add(case.id)

    def _fits(self, case: Case, cell: Cell) -> bool:
        if case.checks_a_board:
            named = case.suite in self._selection.named
            if named and not cell.board:
                self._leave_out(case, "are for a board: name one with --target")
            return named and cell.board is not None
        return bool(case.unlisted) or self._kinds.of(case).fits(case, cell)

    def _tests_of(self, case: Case, cell: Cell) -> list[Test]:
        if case.unlisted:
            return [Test(case, cell)]
        if not (tests := self._kinds.of(case).tests(case, cell, self._request.tier)):
            at = f" at opset {cell.opset}" if cell.opset and case.has_opsets else ""
            self._leave_out(case, f"do not exist in {cell.framework.label}{at}")
        return tests

    def _cases_of(self, suite: str, cell: Cell) -> list[Case]:
        """The suite's cases that take the run's matrix."""
        framework = cell.framework
        if (suite, framework) not in self._cases:
            self._cases[suite, framework] = [
                each
                for case in self._declared
                if case.suite == suite and case.kind and not case.file_format
                for each in (self._generated(case, cell) if case.generates else [case])
            ]
        return self._cases[suite, framework]

    def _generated(self, declared: Case, cell: Cell) -> Sequence[Case]:
        framework = cell.framework
        if not self._selection.may_list(declared, partial(self._operators, declared, cell)):
            return []
        try:
            cases = self._kinds.of(declared).generated(declared, framework)
        except Lost as error:
            return [replace(declared, unlisted=str(error))]
        if cases:
            listed = self._listed.setdefault((declared.suite, framework.label), set())
            listed.update(case.id.lower() for case in cases)
        elif not is_built_in(declared.id):
            self._without_cases.append(f"{declared.id}, which gives no case in {framework.label}")
        return cases

    def _selected(self, case: Case, cell: Cell, timed: bool) -> bool:
        return self._selection.takes(case, timed, partial(self._operators, case, cell))

    def _operators(self, case: Case, cell: Cell) -> Iterable[str] | None:
        """The case's operators. None if they cannot be found."""
        try:
            return None if case.unlisted else self._kinds.of(case).operators(case, cell)
        except (Lost, Invalid, UsageError):
            return None
