"""nngate fuzz"""

import math
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit, Lost, UsageError, escaped

_TIMEOUT, _MEMORY = 30.0, "4G"  # Such a graph takes milliseconds, and kilobytes.


def fuzz(
    seconds: Annotated[
        float | None, typer.Option(metavar="N", help="Stop after this time.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many graphs.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="Another gives other graphs.")] = 0,
    nodes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only graphs of at most this size.")
    ] = None,
    processes: Annotated[
        str, typer.Option("-n", metavar="N", help="How many graphs to try at once, or auto.")
    ] = "1",
    op: o.Ops = None,
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    opset: o.Opsets = None,
    baseline: o.Baselines = None,
    timeout: o.Timeout = _TIMEOUT,
    memory: o.Memory = _MEMORY,
    emulator: o.Emulator = None,
    out: o.Out = Request.out,
) -> int:
    """Generate graphs, and report each cause of failure once, reduced."""
    request = replace(Request.of(locals()), backtrace=False)
    if seconds is None and count is None:
        raise UsageError("say when to stop: give --seconds or --count")
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"--seconds must be above 0, not {seconds:g}")
    at_once = str(os.cpu_count() or 1) if processes == "auto" else processes
    if not at_once.isdecimal():
        raise UsageError(f"-n takes a whole number or auto, not {processes!r}")

    from nngate.cache import progress
    from nngate.config.project import Project
    from nngate.fuzz.search import Budget, Search, matrix_for
    from nngate.report import terminal
    from nngate.resources import Resources
    from nngate.run.baseline_chooser import BaselineChooser
    from nngate.run.executor import Executor
    from nngate.run.session import Session
    from nngate.run.verifier import Verifier
    from nngate.triage.subject import in_words

    project = Project.find(Path.cwd())
    matrix = matrix_for(project, request)
    with Resources() as first, ExitStack() as stack:
        others = [
            stack.enter_context(Resources(first.scratch.shared)) for _ in range(1, int(at_once))
        ]
        baselines = BaselineChooser(project, request, matrix.cells, only_named=False)
        executors = (Executor(project, request, each) for each in (first, *others))
        verifiers = [Verifier(executor, baselines, matrix.cells) for executor in executors]
        session = Session(verifiers[0], request, matrix)
        search = Search(verifiers, session, matrix, Budget(seed, seconds, count, nodes))
        try:
            session.start(matrix.cells)
            search.run(progress)
        except KeyboardInterrupt:
            summary = session.finish(stopped="it was interrupted", override=(Exit.INTERRUPTED, ""))
        except Lost as error:
            summary = session.finish(stopped=str(error))
        else:
            summary = session.finish()
    if summary.results:
        print(*terminal.table(terminal.by_toolchain(summary.results)), sep="\n")
    for each in search.findings.new:
        print(f"\nFINDING {escaped(str(each.folder))}  {each.toolchain}")
        print(f"  {escaped(in_words(each.cause.failure))}")
        print(f"  in {each.hits} graphs, the first being {each.first}")
    if search.findings.new:
        print("\nTo keep one as a case of this project: nngate keep FOLDER")
    faults = (f"fault: {escaped(fault)}" for fault in summary.faults)
    print("", search.progress, *faults, terminal.ending(summary), sep="\n")
    return summary.code
