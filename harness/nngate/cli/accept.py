"""nngate accept"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit

_RUN = "The folder of a finished run; or one that `triage` wrote, for its causes or for one."


def accept(
    run: Annotated[Path, typer.Argument(metavar="RUN", help=_RUN)],
    reason: Annotated[
        str,
        typer.Option(
            metavar="TEXT",
            help="Kept with each failure taken or, with --unstable, with those cases alone. "
            "Needed where a pass becomes a failure.",
        ),
    ] = "",
    unstable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Mark these cases as matching any result. Needs --reason."
        ),
    ] = None,
    this_cpu: Annotated[
        bool,
        typer.Option(
            "--this-cpu",
            help="Keep what differs from the baseline for the run's kind of CPU alone. "
            "A run with --emulator is always taken so.",
        ),
    ] = False,
) -> int:
    """Adopt a run's results as the baseline. Only the entries that ran are touched."""
    from nngate.config.project import Project
    from nngate.files import locked
    from nngate.judge.baselines import baseline_file
    from nngate.judge.baselines.accept import updates
    from nngate.report.stored import read_finished
    from nngate.triage.tickets import reasons

    project, triaged = Project.find(Path.cwd()), reasons.in_folder(run)
    results, seen = triaged or (read_finished(run), None)
    with locked(project.root):
        found = updates(project, results, reason, unstable or (), this_cpu, seen)
        for update in (update for update in found if update.taken):
            baseline_file.write(update.baseline)
    for update in found:
        baseline = update.baseline
        counts = ", ".join(f"{count} {what}" for what, count in sorted(update.counts.items()))
        counts += "".join(f"; {n} for {cpu} alone" for cpu, n in sorted(update.tied.items()))
        if not update.taken:
            print(f"{baseline.subject}: {counts}")
            continue
        print(f"{baseline.path.relative_to(project.root)}: {counts}")
        table = project.settings.toolchains.get(baseline.subject.name)
        if table and table.baseline:
            print(f"note: {table.baseline} judges it for as long as nngate.toml says so")
    if not any(update.taken for update in found):
        print("the run has no result to accept")
        return Exit.NOTHING_SELECTED
    return Exit.PASSED
