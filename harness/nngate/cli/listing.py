"""nngate list"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit


def list_cases(
    suite: o.Suites = None,
    framework: o.Frameworks = None,
    opset: o.Opsets = None,
    tier: o.Tier = Request.tier,
    op: o.Ops = None,
    case: o.Cases = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON list, with suite and tier.")
    ] = False,
    coverage: Annotated[
        bool,
        typer.Option("--coverage", help="Count the operators and versions that the cases cover."),
    ] = False,
) -> int:
    """List the ids of the cases that `run` would take with these filters."""
    request = Request.of(locals())
    if coverage:
        from nngate.cli.coverage import show

        return show(request, as_json)
    from nngate.config.project import Project
    from nngate.resources import Resources
    from nngate.run.plan import Planner

    with Resources() as resources:
        planner = Planner(Project.find(Path.cwd()), request, resources)
        tests = [test for name in planner.suites for test in planner.tests(name)]
        for complaint in planner.idle_filters(planner.suites) if tests else ():
            print(f"nngate: {complaint}", file=sys.stderr)
    for test in tests:
        if test.case.unlisted:
            print(f"nngate: {test.case.unlisted}", file=sys.stderr)
            return Exit.INCOMPLETE
    cases = {test.case.id: test.case for test in tests}
    if as_json:
        print(
            json.dumps(
                [{"case": c.id, "suite": c.suite, "tier": c.tier} for c in cases.values()], indent=1
            )
        )
    elif cases:
        print(*cases, sep="\n")
    if not cases:
        print("nngate: nothing is selected", file=sys.stderr)
    return Exit.PASSED if cases else Exit.NOTHING_SELECTED
