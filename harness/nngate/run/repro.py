"""The command that repeats a test."""

from collections.abc import Sequence

from nngate.cases.case import CHECK, FileCase, NodeCases, RecordedCase
from nngate.cases.planned import Test
from nngate.config.matrix import default_framework, default_precision
from nngate.config.request import DEFAULT_TIMEOUT, Request
from nngate.config.tools import reader
from nngate.errors import shell_word

_EARLIER_CASES = 20


def repro(test: Test, request: Request, preceded_by: Sequence[str] = ()) -> str:
    case, cell = test.case, test.cell
    cases = [*dict.fromkeys([*preceded_by[-_EARLIER_CASES:], case.id])]
    options: list[tuple[str, object]]
    if isinstance(case, FileCase) and case.suite == CHECK:
        paths = [case.typed or name if name == case.id else name for name in cases]
        words = ["check", *(f"./{path}" if path.startswith("-") else path for path in paths)]
        options = [*_file_options(case), ("latency", test.timed)]
    elif isinstance(case, NodeCases):
        words, options = ["run", case.suite], []
    else:
        words, options = ["run", *[test.suite] * test.timed], [("case", name) for name in cases]
    usual = (
        reader(cell.framework.name, cell.framework.root)
        if isinstance(case, FileCase)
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
    if isinstance(case, RecordedCase):
        options += [
            ("opset", test.opset != cell.default_opset and test.opset),
            ("batch", test.batch != 1 and test.batch),
        ]
    options += [
        ("timeout", request.timeout != DEFAULT_TIMEOUT and f"{request.timeout:g}"),
        ("memory", request.memory),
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


def _file_options(case: FileCase) -> list[tuple[str, object]]:
    how, labelled = case.preprocessing, case.labelled
    return [
        *(("inputs", inputs) for inputs, _ in case.data_sets),
        ("labelled", labelled and labelled.folder),
        ("labels", labelled and labelled.names),
        ("max-accuracy-loss", labelled and f"{labelled.max_loss:g}"),
        *(("expected", expected) for _, expected in case.data_sets),
        *(("calibration", path) for path in case.calibration),
        *(("shape", shape) for shape in case.shapes),
        ("input-names", ",".join(case.input_names)),
        ("output-names", ",".join(case.output_names)),
        ("mean", ",".join(map(str, how.mean))),
        ("scale", ",".join(map(str, how.scale))),
        ("channel-order", how.bgr and "bgr"),
        ("preprocess", how.by_converter and "converter"),
        ("trust", case.trusted),
    ]
