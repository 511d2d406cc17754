"""A run of a user's model files, which needs no pytest."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from nngate.cases.case import FileCase
from nngate.config import matrix, tools
from nngate.config.matrix import Matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Exit, Invalid, Lost, UsageError
from nngate.pipeline import reference
from nngate.pipeline.judges import Judges
from nngate.pipeline.lab import Lab
from nngate.pipeline.session import Session
from nngate.pipeline.test import Test
from nngate.pipeline.verify import Pipeline
from nngate.pipeline.workbench import Workbench
from nngate.report.summary import Summary
from nngate.results import Result


def check_files(
    lab: Lab,
    project: Project,
    request: Request,
    cases: Sequence[FileCase],
    on_result: Callable[[Workbench, Test, Result], Result],
    timed: bool = False,
) -> Summary:
    tests, cells = plan(project, request, cases, timed)
    if not cases[0].expected:
        reference.warm(lab, project, cells.cells[0].framework)
    judges = Judges(project, request, cells.cells, only_named=True)
    pipeline = Pipeline(project, request, lab, judges, cells.cells)
    # An unreadable file stops the command here, while the earlier run's folder is still whole.
    for case, framework in dict.fromkeys((t.case, t.cell.framework) for t in tests.values()):
        with suppress(Lost, Invalid):
            assert isinstance(case, FileCase)
            pipeline.user_models.given(case, framework)
    pipeline.rivals(tests.values())
    files = [path for case in cases for path in case.paths]
    session = Session(pipeline, request, cells, keep=files)
    try:
        session.plan(tests.values())
        for test in tests.values():
            session.record(on_result(pipeline, test, pipeline.verify(test)))
    except KeyboardInterrupt:
        return session.finish(stopped="it was interrupted", override=(Exit.INTERRUPTED, ""))
    return session.finish()


def plan(
    project: Project, request: Request, cases: Sequence[FileCase], timed: bool = False
) -> tuple[dict[str, Test], Matrix]:
    for label in request.framework:
        if tools.framework(label, project).name not in {case.file.source.reader for case in cases}:
            raise UsageError(f"--framework {label} reads none of these files")
    tests: dict[str, Test] = {}
    left_out: list[str] = []
    for case in cases:
        try:
            own = matrix.resolve(project, request, case.file.source)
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
