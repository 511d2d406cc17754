"""nngate accept"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit


def accept(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")],
    reason: Annotated[
        str,
        typer.Option(
            metavar="TEXT", help="Kept with each failure taken. Needed where a pass becomes one."
        ),
    ] = "",
    unstable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Mark these cases as matching any result. Needs --reason."
        ),
    ] = None,
) -> int:
    """Adopt a run's results as the baseline. Only the entries that ran are touched."""
    from nngate.config.project import Project
    from nngate.judge import baseline_file
    from nngate.judge.accept import updates
    from nngate.report.stored import read_finished

    project = Project.find(Path.cwd())
    code = Exit.NOTHING_SELECTED
    for update in updates(project, read_finished(run), reason, unstable or ()):
        baseline = update.baseline
        counts = ", ".join(f"{count} {what}" for what, count in sorted(update.counts.items()))
        if not update.taken:
            print(f"{baseline.subject}: {counts}")
            continue
        baseline_file.write(baseline)
        code = Exit.PASSED
        print(f"{baseline.path.relative_to(project.root)}: {counts}")
        table = project.settings.toolchains.get(baseline.subject.name)
        if table and table.baseline:
            print(f"note: {table.baseline} judges it for as long as nngate.toml says so")
    if code:
        print("the run has no result to accept")
    return code
