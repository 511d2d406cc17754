"""nngate golden"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.cli.command import Command
from nngate.config.request import Request
from nngate.errors import Exit

app = typer.Typer(help="Record and verify the expected outputs of cases.", rich_markup_mode=None)


@app.command(cls=Command)
def record(
    suite: o.Suites = None,
    case: o.Cases = None,
    tier: o.Tier = "full",
    framework: o.Frameworks = None,
    shard: o.Shard = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a current golden that differs.")
    ] = False,
) -> int:
    """Record each golden that is missing, stale or damaged, where two implementations agree."""
    return _examine(Request.of(locals()), record=True, force=force)


@app.command(cls=Command)
def verify(
    suite: o.Suites = None,
    case: o.Cases = None,
    tier: o.Tier = "full",
    framework: o.Frameworks = None,
    shard: o.Shard = None,
) -> int:
    """Compute each golden again in two implementations, and compare."""
    return _examine(Request.of(locals()), record=False, force=False)


def _examine(request: Request, *, record: bool, force: bool) -> int:
    from nngate.cases.case import RecordedCase
    from nngate.cases.planned import Test
    from nngate.config.project import Project
    from nngate.config.settings import MatrixRow
    from nngate.formats.registry import FORMATS, FRAMEWORKS
    from nngate.kinds.pool import Kinds
    from nngate.resources import Resources
    from nngate.run.plan import Planner
    from nngate.run.record import examine

    project = Project.find(Path.cwd())
    codes = set()
    with Resources() as resources:
        # A golden is the same for every framework, so the first that builds its case will do.
        shard, request = request.shard, replace(request, shard=None)
        usual = {each.reader: each.default_toolchain for each in FORMATS.values()}
        rows = [MatrixRow(framework=(name,), toolchain=(usual[name],)) for name in FRAMEWORKS]
        planner = Planner(
            Project(project.root, project.settings.model_copy(update={"matrix": rows})),
            request,
            resources,
        )
        kinds = Kinds(project, resources)
        tests: dict[str, Test] = {}
        for suite in planner.suites_with_goldens:
            for test in planner.tests(suite):
                tests.setdefault(test.case.id, test)
        if idle := planner.idle_filters(planner.suites_with_goldens):
            print(f"nngate: {idle[0]}", file=sys.stderr)
            return Exit.NOTHING_SELECTED
        part, parts = Request(shard=shard).shard_numbers
        for name, test in list(tests.items())[part - 1 :: parts]:
            if isinstance(test.case, RecordedCase):
                finding = examine(
                    kinds,
                    project,
                    test.case,
                    test.cell.framework,
                    record=record,
                    force=force,
                )
                print(f"{name}: {finding.words}", flush=True)
                codes.add(finding.code)
    if not codes:
        print("nngate: no case with a golden is selected", file=sys.stderr)
        return Exit.NOTHING_SELECTED
    return Exit.FAILED if Exit.FAILED in codes else max(codes)
