"""nngate check"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.config.request import Request

_DATA = "An .npz by tensor name, an .npy, or an ONNX test_data_set folder."


def check(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="ONNX files.")],
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"{_DATA} By default, seeded.")
    ] = None,
    expected: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The same for outputs. By default, the reference's."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            metavar="NAME=SHAPE",
            help="Fix an input (x=1x3x224x224) or a named dimension (batch=4).",
        ),
    ] = None,
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    baseline: o.Baselines = None,
    strict: o.Strict = False,
    timeout: o.Timeout = Request.timeout,
    memory: o.Memory = None,
    backtrace: o.Backtrace = True,
    out: o.Out = Request.out,
) -> int:
    """Put your own models through the toolchains."""
    request = Request.of(locals())
    from nngate.cases.case import FileCase
    from nngate.config.project import Project
    from nngate.pipeline.check import check_files
    from nngate.report import terminal

    cases = [
        FileCase(
            id=typed,
            suite="check",
            path=Path(typed),
            inputs=inputs,
            expected=expected,
            shapes=tuple(shape or ()),
        )
        for typed in dict.fromkeys(models)
    ]
    summary = check_files(
        Project.find(Path.cwd()),
        request,
        cases,
        lambda result: print(*terminal.progress(result), sep="\n", flush=True),
    )
    print("", *terminal.lines(summary), "", terminal.ending(summary), sep="\n")
    return summary.code
