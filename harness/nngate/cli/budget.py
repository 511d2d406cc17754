"""nngate budget"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit, one_line
from nngate.units import parse_percent


def budget(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run.")],
    margin: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="How far above the figures. By default 25, and 1 for metrics."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Record only this metric, for each result that has it."),
    ] = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Kept with each. Needed where one is loosened.")
    ] = "",
) -> int:
    """Record a run's latency, memory and other resources as budgets."""
    from nngate.config.project import Project
    from nngate.files import locked
    from nngate.judge.budget_record import record
    from nngate.judge.budgets import path_of
    from nngate.report.stored import read_finished

    root = Project.find(Path.cwd()).root
    with locked(root):
        percent = None if margin is None else parse_percent("--margin", margin)
        counts = record(root, read_finished(run), percent, one_line(reason), metric or ())
    words = ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))
    if not counts["added"] + counts["replaced"]:
        print(f"the run has no timing to record, nor metrics{': ' * bool(words)}{words}")
        return Exit.NOTHING_SELECTED
    print(f"{path_of(root).relative_to(root)}: {words}")
    return Exit.PASSED
