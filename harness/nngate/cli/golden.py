"""nngate golden"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit

app = typer.Typer(help="Record and verify the expected outputs of cases.", rich_markup_mode=None)


@app.command()
def record(
    suite: o.Suites = None,
    case: o.Cases = None,
    batch: o.Batches = None,
    tier: o.Tier = "full",
    force: Annotated[
        bool, typer.Option("--force", help="Replace a current golden that differs.")
    ] = False,
) -> int:
    """Record each golden that is missing, stale or damaged, where two implementations agree."""
    return _examine(Request.of(locals()), record=True, force=force)


@app.command()
def verify(
    suite: o.Suites = None, case: o.Cases = None, batch: o.Batches = None, tier: o.Tier = "full"
) -> int:
    """Compute each golden again in two implementations, and compare."""
    return _examine(Request.of(locals()), record=False, force=False)


def _examine(request: Request, *, record: bool, force: bool) -> int:
    from nngate.cases.case import ModelCase
    from nngate.config.project import Project
    from nngate.pipeline.lab import Lab
    from nngate.pipeline.plan import Planner
    from nngate.pipeline.record import examine

    project = Project.find(Path.cwd())
    codes = set()
    with Lab() as lab:
        # Goldens are the same for every framework, and the references read ONNX.
        planner = Planner(project, replace(request, toolchain=("onnxruntime",)), lab)
        tests = {
            (t.case.id, t.batch): t
            for name in planner.suites_with_goldens
            for t in planner.tests(name)
        }
        for (name, batch), test in tests.items():
            if isinstance(test.case, ModelCase):
                finding = examine(lab, project, test.case, test, record=record, force=force)
                print(f"{name}{f' at batch {batch}' * (batch != 1)}: {finding.words}", flush=True)
                codes.add(finding.code)
    if not codes:
        print("nngate: no case with a golden is selected", file=sys.stderr)
        return Exit.NOTHING_SELECTED
    return Exit.FAILED if Exit.FAILED in codes else max(codes)
