"""nngate budget"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit, one_line
from nngate.units import parse_percent


def budget(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a timed run.")],
    margin: Annotated[
        str, typer.Option(metavar="PERCENT", help="How far above this run's figures.")
    ] = "25",
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Kept with each. Needed where one is loosened.")
    ] = "",
) -> int:
    """Record a run's latency and memory as budgets, for the kind of machine that it ran on."""
    from nngate.config.project import Project
    from nngate.files import locked
    from nngate.judge.budget_record import record
    from nngate.judge.budgets import path_of
    from nngate.report.stored import read_finished

    root = Project.find(Path.cwd()).root
    with locked(root):
        counts = record(
            root, read_finished(run), parse_percent("--margin", margin), one_line(reason)
        )
    words = ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))
    if not counts["added"] + counts["replaced"]:
        print(f"the run has no timing to record{': ' * bool(words)}{words}")
        return Exit.NOTHING_SELECTED
    print(f"{path_of(root).relative_to(root)}: {words}")
    return Exit.PASSED
