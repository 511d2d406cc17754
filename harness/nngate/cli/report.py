"""nngate report"""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders or shards.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The merged run folder.")] = Path(
        "nngate-report"
    ),
) -> int:
    """Merge runs and shards into one run folder with one report. The exit code is the gate's."""
    from nngate.config.project import Project
    from nngate.report import terminal
    from nngate.report.merge import merge

    summary = merge(runs, out, Project.find(Path.cwd()))
    print(*terminal.lines(summary), "", terminal.ending(summary), sep="\n")
    return summary.code
