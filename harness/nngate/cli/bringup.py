"""nngate doctor --target"""

from dataclasses import replace
from pathlib import Path

from nngate.boardcheck import verify_rung
from nngate.boardcheck.archive import Archive
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Exit, UsageError
from nngate.judge.verdict import exit_code
from nngate.report.summary import subject
from nngate.resources import Resources
from nngate.results import Result, Status
from nngate.run.baseline_chooser import BaselineChooser
from nngate.run.executor import Executor
from nngate.run.plan import Planner
from nngate.run.verifier import Verifier

_SUITE = "bringup"


def climb(project: Project, request: Request, archive_path: Path | None = None) -> int:
    """Run and print the bring-up steps, up to the first failure of each board and toolchain."""
    results: list[Result] = []
    archive = Archive(archive_path, project) if archive_path else None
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
        by_board = [each for cell in chosen for each in cell.board_by_board]
        for cell in by_board:
            own = (t for t in tests if t.cell == cell)
            for number, test in enumerate(own):
                results.append(result := verifier.verify(test))
                printed = _lines(result, is_first=not number)
                print(printed, flush=True)
                if archive:
                    archive.add_result(result, printed)
                if result.status is not Status.PASS:
                    break
        targets = dict.fromkeys(cell.board for cell in by_board)
        boards = [resources.boards.named(target) for target in targets if target]
        misconfigured = any(board.is_misconfigured for board in boards)
        if archive:
            for board in boards:
                archive.add_board(board)
            archive.write()
            print(f"wrote {archive_path}. It holds no password, key or model.")
    return Exit.USAGE if misconfigured else exit_code(results, strict=True)


def _lines(result: Result, *, is_first: bool) -> str:
    heading = subject(result) + " (an emulator)" * ("emulator" in result.versions) + "\n"
    said = filter(None, [f"  {result.status:<9} {result.case}", result.detail, *result.notes])
    return heading * is_first + ("\n" + " " * 14).join(said)
