"""nngate doctor --target"""

from dataclasses import replace

from nngate.boardcheck import verify_rung
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.judge.verdict import exit_code
from nngate.report.summary import subject
from nngate.resources import Resources
from nngate.results import Result, Status
from nngate.run.baseline_chooser import BaselineChooser
from nngate.run.executor import Executor
from nngate.run.plan import Planner
from nngate.run.verifier import Verifier

_SUITE = "bringup"


def climb(project: Project, request: Request) -> int:
    """Run and print the bring-up steps, up to the first failure of each board and toolchain."""
    results: list[Result] = []
    with Resources() as resources:
        planner = Planner(project, replace(request, suite=(_SUITE,)), resources)
        cells, tests = planner.matrix.cells, planner.tests(_SUITE)
        if not tests:
            raise UsageError(f"no rung of {_SUITE} fits this matrix")
        baselines = BaselineChooser(project, request, cells, only_named=False)
        verifier = Verifier(Executor(project, request, resources), baselines, cells, verify_rung)
        # Without --toolchain, the first row: a board seldom has the runtime of every one.
        chosen = [
            cell for cell in cells if request.toolchain or cell.toolchain == cells[0].toolchain
        ]
        for cell in chosen:
            for number, test in enumerate(test for test in tests if test.cell == cell):
                results.append(result := verifier.verify(test))
                if not number:
                    print(subject(result) + " (an emulator)" * ("emulator" in result.versions))
                lines = filter(None, [result.detail, *result.notes])
                print(
                    f"  {result.status:<9} {result.case}", *lines, sep="\n" + " " * 14, flush=True
                )
                if result.status is not Status.PASS:
                    break
    return exit_code(results, strict=True)
