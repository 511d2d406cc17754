"""nngate triage"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.config.request import HELP, Request
from nngate.errors import Exit, escaped
from nngate.triage.time_limit import check_time_limit


def triage(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the tickets. A triage that is there goes on.")
    ] = Path("nngate-triage"),
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Stop then. Every cause still gets a ticket.")
    ] = 3600,
    known: Annotated[
        bool, typer.Option("--known", help="Also take every failure that a baseline lists.")
    ] = False,
    bisect: Annotated[
        bool, typer.Option(help="Install older releases, to find the first bad one.")
    ] = True,
    random_weights: Annotated[
        bool,
        typer.Option("--random-weights", help="Draw the weights anew, if the failure survives it."),
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help=f"{HELP['timeout']} By default, as in the run."),
    ] = None,
    memory: o.Memory = None,
) -> int:
    """Group a run's failures by cause, and write a ticket with a reduced model for each."""
    check_time_limit(time_limit)
    limits = {"timeout": timeout, "memory": memory}
    Request.of(limits)

    from nngate.cache import progress
    from nngate.cli.again import recall
    from nngate.config.project import Project
    from nngate.report.stored import read_idle
    from nngate.triage.tickets import folders, grouping
    from nngate.triage.tickets.work import Options, Triage

    project, stored, code = Project.find(Path.cwd()), read_idle(run), Exit.PASSED
    with folders.opened(out, stored, project, known, random_weights) as found:
        if found is None:
            notes = (f"note: {escaped(note)}" for note in grouping.left_out(stored, []))
            print(f"{escaped(str(run))} has no failure that needs a ticket", *notes, sep="\n")
            return Exit.NOTHING_SELECTED
        given = {name: value for name, value in limits.items() if value is not None}
        options = Options(time_limit, random_weights, bisect, given, recall)
        progress(f"{len(found.results)} failures have {len(found.state.groups)} signatures")
        try:
            Triage(project, found, options, lambda line: progress(escaped(line))).run()
        except KeyboardInterrupt:
            code = Exit.INTERRUPTED
        rows, state = found.finish(), found.state
    for folder, title, toolchain, tests, nodes, first_bad in rows:
        since = f"; first bad release: {first_bad}" * bool(first_bad)
        print(f"{folder}\n  {title}, in {toolchain}\n  tests: {tests}; nodes: {nodes}{since}")
    print()
    for cause in found.private:
        print(f"warning: {cause.folder} comes from your own model, and may hold its weights")
    print(*(f"note: {escaped(note)}" for note in (*state.remarks, found.how_to_accept())), sep="\n")
    left = sum(not group.done for group in state.groups)
    unsought = sum(not cause.releases for cause in state.causes) * bisect
    if left or unsought:
        print(
            f"note: {left} groups are still to be reduced, and {unsought} first bad releases to be "
            "sought: the same command goes on with them"
        )
    print(f"{len(rows)} tickets for {len(found.results)} failures: {escaped(str(out))}/index.md")
    return code
