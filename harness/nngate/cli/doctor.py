"""nngate doctor"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit, Lost, UsageError


def doctor(
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    install: Annotated[
        bool, typer.Option("--install", help="Make the matrix's environments, and start each.")
    ] = False,
    archive: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="With --target: write a zip for a helper, with no secret."
        ),
    ] = None,
) -> int:
    """Say which environments of the matrix exist, and which can be made; or bring up a board."""
    request = Request.of(locals())
    from nngate import cache
    from nngate.config import facts, matrix, tools
    from nngate.config.project import Project
    from nngate.envs.health import Health, health
    from nngate.processes import backtrace
    from nngate.resources import Resources

    project = Project.find(Path.cwd())
    if any(matrix.board_named(name, project) for name in request.target):
        from nngate.cli.bringup import climb

        return climb(project, request, archive)
    if archive:
        raise UsageError("--archive needs a board: name one with --target")
    needed: dict[str, tuple[tools.Tool, str | None]] = {}
    cells = matrix.resolve(project, request).cells
    for cell in cells:
        for tool, its_precision in cell.environments:
            label = f"{tool.label} {its_precision}" if tool is cell.toolchain else tool.label
            needed.setdefault(label, (tool, its_precision))
    print(f"project: {project.root}\ncache: {cache.root()}")
    print(f"gdb: {'found' if backtrace.available() else 'not found, so no native backtraces'}")
    code = Exit.PASSED
    for label, (tool, its_precision) in needed.items():
        try:
            if install and tool.adapter:
                with Resources() as resources:
                    resources.workers.get(tool, its_precision)
            found = health(tool, its_precision, asked_for=True)
        except Lost as error:
            found = Health(False, str(error))
        print(f"{label}: {found.words}", flush=True)
        code = code if found.usable else Exit.INCOMPLETE
    if not (framework or toolchain or install):
        print("not in the matrix:")
        names = {*facts.toolchain_names(), *project.settings.toolchains}
        for name in sorted(names - {tool.name for tool, _ in needed.values()}):
            tool = tools.toolchain(name, project)
            found = health(tool, matrix.default_precision(tool), asked_for=False)
            print(f"  {tool.label}: {found.words}", flush=True)
    return code
