"""The command that repeats a test."""

import shlex
from collections.abc import Sequence

from nngate.cases.planned import Test
from nngate.config.matrix import default_framework, default_precision
from nngate.config.request import DEFAULT_TIMEOUT, Request
from nngate.config.tools import reader
from nngate.errors import shell_word
from nngate.kinds.pool import kind_class

_EARLIER_CASES = 20


def repro(test: Test, request: Request, preceded_by: Sequence[str] = ()) -> str:
    case, cell = test.case, test.cell
    cases = [*dict.fromkeys([*preceded_by[-_EARLIER_CASES:], case.id])]
    kind = kind_class(case)
    words, options = (["run", case.suite], []) if case.unlisted else kind.command(case, test, cases)
    usual = (
        reader(cell.framework.name, cell.framework.root)
        if case.file_format
        else default_framework(cell.toolchain)
    )
    if cell.framework != usual:
        options.append(("framework", cell.framework.label))
    # On a board, a bare name takes whichever release is there.
    bare = cell.board and not cell.toolchain.pinned
    options.append(("toolchain", cell.toolchain.name if bare else cell.toolchain.label))
    options.append(("target", cell.board and cell.target))
    if cell.precision != default_precision(cell.toolchain):
        options.append(("precision", cell.precision))
    options += kind.variant(test)
    options += [
        ("timeout", request.timeout != DEFAULT_TIMEOUT and f"{request.timeout:g}"),
        ("memory", request.memory),
        ("emulator", shlex.join(cell.toolchain.emulator)),
        *(("baseline", label) for label in request.baseline),
        *(request.timing_options if test.timed else ()),
    ]
    for name, value in [*options, ("strict", request.strict)]:
        if value:  # With =, a value may begin with a minus sign.
            flag = f"--{name}"
            words += (
                [flag]
                if value is True
                else [f"{flag}={value}"]
                if str(value).startswith("-")
                else [flag, str(value)]
            )
    return " ".join(map(shell_word, ["nngate", *words]))
