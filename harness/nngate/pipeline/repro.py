"""The command that repeats a test."""

import shlex
from collections.abc import Sequence

from nngate.cases.case import FileCase, ModelCase, NodeCases
from nngate.config.matrix import default_precision
from nngate.config.request import DEFAULT_TIMEOUT, Request
from nngate.pipeline.plan import DEFAULT_OPSET, Test

_EARLIER_CASES = 20


def repro(test: Test, request: Request, preceded_by: Sequence[str] = ()) -> str:
    case, cell = test.case, test.cell
    cases = [*dict.fromkeys([*preceded_by[-_EARLIER_CASES:], case.id])]
    options: list[tuple[str, object]]
    if isinstance(case, FileCase):
        words = ["check", *(f"./{path}" if path.startswith("-") else path for path in cases)]
        options = [
            ("inputs", case.inputs),
            ("expected", case.expected),
            *(("shape", s) for s in case.shapes),
        ]
    elif isinstance(case, NodeCases):
        words, options = ["run", case.suite], []
    else:
        words, options = ["run"], [("case", name) for name in cases]
    if cell.framework.version != cell.framework.facts.default_version:
        options.append(("framework", cell.framework.label))
    options.append(("toolchain", cell.toolchain.label))
    if cell.precision != default_precision(cell.toolchain):
        options.append(("precision", cell.precision))
    if isinstance(case, ModelCase):
        options += [
            ("opset", test.opset != DEFAULT_OPSET and test.opset),
            ("batch", test.batch != 1 and test.batch),
        ]
    options += [
        ("timeout", request.timeout != DEFAULT_TIMEOUT and f"{request.timeout:g}"),
        ("memory", request.memory),
        *(("baseline", label) for label in request.baseline),
    ]
    words += [word for name, value in options if value for word in (f"--{name}", str(value))]
    return shlex.join(["nngate", *words, *["--strict"] * request.strict])
