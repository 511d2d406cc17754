"""nngate list --coverage"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from nngate.cases.case import OpCase
from nngate.cases.load import load_cases
from nngate.config import tools
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Exit, Lost, UsageError
from nngate.formats.registry import FRAMEWORKS
from nngate.frameworks.base import Coverage
from nngate.frameworks.pool import Frameworks
from nngate.judge import goldens
from nngate.resources import Resources


def show(request: Request, as_json: bool) -> int:
    if request.op or request.case or request.opset:
        raise UsageError("--coverage counts every case, so it takes no --op, --case or --opset")
    project = Project.find(Path.cwd())
    declared = [
        c for c in load_cases(project).cases if not request.suite or c.suite in request.suite
    ]
    if not declared:
        raise UsageError(f"there is no suite {', '.join(request.suite)}")
    recorded = [c for c in declared if isinstance(c, OpCase) and _has_golden(project, c)]
    found: list[Coverage] = []
    code = Exit.PASSED
    with Resources() as resources:
        frameworks = Frameworks(resources.workers, resources.scratch)
        for tool in [tools.framework(text, project) for text in request.framework or FRAMEWORKS]:
            own = [case for case in recorded if case.framework == tool.name]
            try:
                found.append(frameworks.get(tool).coverage(own, declared))
            except Lost as error:
                print(f"nngate: {error}", file=sys.stderr)
                code = Exit.INCOMPLETE
    if as_json:
        print(json.dumps(list(map(asdict, found)), indent=1))
        return code
    for each in found:
        print(*each.lines(), "", sep="\n")
    files = [
        file for root in project.roots for file in (root / "golden").rglob("*") if file.is_file()
    ]
    print(f"golden/ holds {sum(file.stat().st_size for file in files) / 1e6:.1f} MB")
    return code


def _has_golden(project: Project, case: OpCase) -> bool:
    """Whether the case has a current golden. Without one, it covers nothing."""
    try:
        return bool(goldens.load(project, case))
    except Lost:
        return False
