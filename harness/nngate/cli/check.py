"""nngate check"""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nngate.cli import model_options as m
from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Invalid, Lost, UsageError
from nngate.units import parse_percent

if TYPE_CHECKING:
    from nngate.cases.case import FileCase
    from nngate.cases.planned import Test
    from nngate.results import Result
    from nngate.run.executor import Executor


class Preprocessor(StrEnum):
    HOST = "host"
    CONVERTER = "converter"


_LABELLED = "Pictures in a folder for each class. The gate is then the loss of top-1 accuracy."
_LABELS = "The model's classes, one to a line. Default: the folders' numbers, or their order."
_LOSS = "Points of top-1 accuracy that the toolchain may lose. Default: 1."
_PREPROCESS = "Who applies mean and scale: nngate, or the artifact that the converter makes."
_LATENCY = "Time each model whose outputs are right, and hold it to its budget."
_LAYERS = "Show the error at each layer: as it accumulates, and of that layer alone."


def check(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help=f"{m.KINDS} Or the id of a case.")
    ],
    inputs: m.Inputs = None,
    expected: m.Expected = None,
    labelled: Annotated[Path | None, m.option("labelled", "DIR", _LABELLED)] = None,
    labels: Annotated[Path | None, m.option("labels", "FILE", _LABELS)] = None,
    max_accuracy_loss: Annotated[str | None, m.option("max-accuracy-loss", "POINTS", _LOSS)] = None,
    calibration: m.Calibration = None,
    shape: m.Shapes = None,
    samples: m.Samples = None,
    range: m.Ranges = None,
    state: m.States = None,
    steps: m.Steps = None,
    measure: m.Measures = None,
    measure_outputs: m.MeasureOutputs = None,
    input_names: m.InputNames = None,
    output_names: m.OutputNames = None,
    mean: m.Mean = "",
    scale: m.Scale = "",
    letterbox: m.Letterbox = None,
    channel_order: m.ChannelOrder = m.Order.RGB,
    preprocess: Annotated[
        Preprocessor, m.option("preprocess", None, _PREPROCESS)
    ] = Preprocessor.HOST,
    trust: m.Trust = False,
    layers: Annotated[bool, m.option("layers", None, _LAYERS)] = False,
    latency: Annotated[bool, m.option("latency", None, _LATENCY)] = False,
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    baseline: o.Baselines = None,
    strict: o.Strict = False,
    timeout: o.Timeout = Request.timeout,
    memory: o.Memory = None,
    emulator: o.Emulator = None,
    backtrace: o.Backtrace = True,
    out: o.Out = Request.out,
    against: o.Against = None,
    max_slowdown: o.MaxSlowdown = None,
    measure_only: o.MeasureOnly = False,
    threads: o.Threads = None,
    cpus: o.Cpus = None,
    requests: o.Requests = None,
) -> int:
    """Put your own models through the toolchains."""
    given = dict(locals())
    request = Request.of(given)

    if labelled and inputs:
        raise UsageError("--labelled gives the inputs, so it does not go with --inputs")
    if not labelled and (labels or max_accuracy_loss):
        raise UsageError("--labels and --max-accuracy-loss need --labelled")
    if layers and preprocess is Preprocessor.CONVERTER:
        raise UsageError("--layers needs --preprocess host")

    from nngate.config.project import Project
    from nngate.resources import Resources
    from nngate.run import warmup

    project, timed = Project.find(Path.cwd()), latency or bool(request.timing_options)
    with Resources() as resources:
        warmup.for_file(resources.workers, project, request, models[0], timed)

        from nngate.report import terminal
        from nngate.run.check import check_files

        def on_result(executor: "Executor", test: "Test", result: "Result") -> "Result":
            result = _with_layers(executor, test, result) if layers else result
            print(*terminal.progress(result), sep="\n", flush=True)
            return result

        cases = [case_of(typed, given) for typed in dict.fromkeys(models)]
        summary = check_files(resources, project, request, cases, on_result, timed, layers)
    print("", *terminal.lines(summary), "", terminal.ending(summary), sep="\n")
    return summary.code


def case_of(typed: str, given: Mapping[str, Any]) -> "FileCase | str":
    from nngate.cases.labels import DEFAULT_LOSS, Labelled

    loss = _points(given["max_accuracy_loss"]) if given["max_accuracy_loss"] else DEFAULT_LOSS
    case, by_converter = m.subject_of(typed, given), given["preprocess"] is Preprocessor.CONVERTER
    if isinstance(case, str):
        if by_converter:
            raise UsageError(f"--preprocess is not for a case, and {typed} is no file")
        return case
    if given["layers"]:
        from nngate.triage.cutter import check_cuttable

        check_cuttable(case, case.file.format.reader)
    return replace(
        case,
        preprocessing=replace(case.preprocessing, by_converter=by_converter),
        labelled=Labelled(given["labelled"], given["labels"], loss) if given["labelled"] else None,
    )


def _with_layers(executor: "Executor", test: "Test", result: "Result") -> "Result":
    from nngate.cache import progress
    from nngate.triage.layers import examine

    try:
        return replace(result, layers=tuple(examine(executor, test, progress)))
    except (Lost, Invalid) as error:
        return replace(result, notes=(*result.notes, f"its layers cannot be examined: {error}"))


def _points(typed: str) -> float:
    if (points := parse_percent("--max-accuracy-loss", typed)) >= 100:
        raise UsageError(f"--max-accuracy-loss {typed}: give points below 100, such as 0.5")
    return points
