"""A run of a user's model files, which needs no pytest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from nngate.cases.case import FileCase
from nngate.cases.planned import Test
from nngate.config import matrix, tools
from nngate.config.matrix import Matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Exit, Invalid, Lost, UsageError, unknown
from nngate.formats.registry import FRAMEWORKS
from nngate.report.summary import Summary
from nngate.resources import Resources
from nngate.results import Result
from nngate.run.baseline_chooser import BaselineChooser
from nngate.run.executor import Executor
from nngate.run.plan import Planner
from nngate.run.racks.ahead import Ahead
from nngate.run.session import Session
from nngate.run.verifier import Verifier


def check_files(
    resources: Resources,
    project: Project,
    request: Request,
    subjects: Sequence[FileCase | str],
    on_result: Callable[[Executor, Test, Result], Result],
    timed: bool = False,
    one_by_one: bool = False,
    part: tuple[Callable[[Test], bool], Sequence[str]] | None = None,
) -> Summary:
    """Run and record the tests of `subjects`, each a model file or the id of a case.

    Give `one_by_one` if `on_result` uses the executor. `part` keeps only some of the tests, and
    has the remarks that say so.
    """
    cases = [subject for subject in subjects if isinstance(subject, FileCase)]
    tests, cells = plan(project, request, cases, timed) if cases else ({}, Matrix((), ()))
    for name in (subject for subject in subjects if isinstance(subject, str)):
        own = [
            replace(test, timed=timed) for test in tests_of_case(name, project, request, resources)
        ]
        tests |= {test.id: test for test in own}
        cells = replace(cells, cells=(*cells.cells, *(test.cell for test in own)))
    if part:
        tests = {name: test for name, test in tests.items() if part[0](test)}
    executor = Executor(project, request, resources)
    if cases and not cases[0].expected:
        executor.frameworks.get(cells.cells[0].framework).warm_oracles()
    baselines = BaselineChooser(project, request, cells.cells, only_named=True)
    verifier = Verifier(executor, baselines, cells.cells)
    # An unreadable file stops the command here, while the earlier run's results are still there.
    for case, framework in dict.fromkeys((t.case, t.cell.framework) for t in tests.values()):
        with suppress(Lost, Invalid):
            executor.kinds.of(case).check(case, framework)
    verifier.rivals(tests.values())
    files = [path for case in cases for path in case.paths]
    session = Session(verifier, request, cells, keep=files)
    if part:
        session.note_part(part[1])
    try:
        session.plan(tests.values())
        ahead = Ahead(verifier.verify, resources.boards, [] if one_by_one else tests.values())
        for test in tests.values():
            session.record(on_result(executor, test, ahead.result(test)))
    except KeyboardInterrupt:
        return session.finish(stopped="it was interrupted", override=(Exit.INTERRUPTED, ""))
    return session.finish()


def plan(
    project: Project, request: Request, cases: Sequence[FileCase], timed: bool = False
) -> tuple[dict[str, Test], Matrix]:
    for label in request.framework:
        if tools.framework(label, project).name not in {case.file.format.reader for case in cases}:
            raise UsageError(f"--framework {label} reads none of these files")
    tests: dict[str, Test] = {}
    left_out: list[str] = []
    for case in cases:
        try:
            own = matrix.resolve(project, request, case.file.format)
        except matrix.NothingFits as error:
            raise UsageError(f"{case.id}: {error}") from error
        left_out += [f"{case.id}: {reason}" for reason in own.left_out]
        for cell in own.cells:
            if case.preprocessing.by_converter and (
                not cell.toolchain.facts.normalises or cell.framework.adapter is None
            ):
                raise UsageError(
                    f"{cell.toolchain.name} cannot build mean and scale into {case.id}: "
                    "use --preprocess host"
                )
            test = Test(case, cell, timed=timed)
            tests.setdefault(test.id, test)
    return tests, Matrix(tuple(test.cell for test in tests.values()), tuple(left_out))


def tests_of_case(
    name: str, project: Project, request: Request, resources: Resources
) -> list[Test]:
    def selected(request: Request) -> list[Test]:
        planner = Planner(project, request, resources)
        return [test for suite in planner.suites for test in planner.tests(suite)]

    suite = name.partition("/")[0]
    request = replace(request, case=(name,))
    tests = selected(request)
    # The toolchain's usual framework may not be the case's.
    for framework in () if request.framework else FRAMEWORKS[1:]:
        with suppress(matrix.NothingFits):
            tests = tests or selected(replace(request, framework=(framework,)))
    for test in tests:
        if test.case.unlisted:
            raise Lost(test.case.unlisted)
        if test.case.checks_a_board:
            raise UsageError(f"{name} is a step of bring-up: name the case that it failed at")
    if not tests:
        others = selected(replace(request, case=(f"{suite}/*",), tier="full"))
        ids = {test.case.id for test in others}
        raise UsageError(
            f"{name} is no file, and no case for this matrix: {unknown('case', name, ids)[:200]}"
        )
    return tests
