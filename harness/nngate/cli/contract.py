"""nngate contract"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit, Lost, UsageError, one_line


def contract(
    toolchain: o.Toolchains = None,
    framework: o.Frameworks = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    opset: o.Opsets = None,
    timeout: o.Timeout = Request.timeout,
) -> int:
    """Check a new adapter or command: layouts, order, types, refusals and a second run."""
    request = Request.of(locals())
    if not request.toolchain:
        raise UsageError("name the adapter or the command, with --toolchain")

    from nngate.config import matrix
    from nngate.config.project import Project
    from nngate.resources import Resources
    from nngate.run.executor import Executor
    from nngate.triage.contract.checker import Checker, Mark

    project, marks, unproven = Project.find(Path.cwd()), Counter[Mark](), False
    found = matrix.resolve(project, request)
    with Resources() as resources:
        executor = Executor(project, replace(request, backtrace=False), resources)
        for cell in found.cells:
            print(f"{cell.framework.label} → {cell.toolchain.label} {cell.precision} {cell.target}")
            before = marks[Mark.OK]
            try:
                for point in Checker(executor, cell).points():
                    marks[point.mark] += 1
                    lines = (one_line(line, 600) for line in point.lines)
                    heading = f"  {point.mark:<10}{point.topic}: {point.what}"
                    print(heading, *lines, sep="\n" + " " * 14, flush=True)
            except Lost as error:
                marks[Mark.LOST] += 1
                print(f"  {Mark.LOST:<10}{one_line(error, 600)}")
            unproven |= marks[Mark.OK] == before
    for reason in found.left_out:
        print(f"left out: {reason}")
    incomplete = unproven or marks[Mark.LOST]
    code = Exit.FAILED if marks[Mark.WRONG] else Exit.INCOMPLETE if incomplete else Exit.PASSED
    counts = ", ".join(f"{marks[mark]} {mark}" for mark in Mark if marks[mark])
    print(f"{code.name} (exit {code:d}): {counts}")
    return code
