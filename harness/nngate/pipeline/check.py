"""A run of a user's model files, which needs no pytest."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from nngate.cases.case import FileCase
from nngate.config import matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Exit, Invalid, Lost
from nngate.pipeline.judges import Judges
from nngate.pipeline.lab import Lab
from nngate.pipeline.plan import Test
from nngate.pipeline.session import Session
from nngate.pipeline.verify import Pipeline
from nngate.report.summary import Summary
from nngate.results import Result


def check_files(
    project: Project,
    request: Request,
    cases: Sequence[FileCase],
    on_result: Callable[[Result], None],
) -> Summary:
    cells = matrix.resolve(project, request)
    judges = Judges(project, request, cells.cells, only_named=True)
    tests = {test.id: test for cell in cells.cells for case in cases if (test := Test(case, cell))}
    with Lab() as lab:
        pipeline = Pipeline(project, request, lab, judges, lab.new_folder())
        # An unreadable file stops the command here, while the earlier run's folder is still whole.
        for framework in dict.fromkeys(cell.framework for cell in cells.cells):
            for case in cases:
                with suppress(Lost, Invalid):
                    pipeline.user_models.given(case, framework)
        files = [path for case in cases for path in (case.path, case.inputs, case.expected) if path]
        session = Session(pipeline, request, cells, keep=files)
        try:
            session.plan(tests.values())
            for test in tests.values():
                result = pipeline.verify(test)
                session.record(result)
                on_result(result)
        except KeyboardInterrupt:
            return session.finish(stopped="it was interrupted", override=(Exit.INTERRUPTED, ""))
        return session.finish()
