"""nngate check"""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from nngate.cli import options as o
from nngate.config.request import Request
from nngate.config.units import parse_percent
from nngate.errors import UsageError

_HELP = {
    "models": ".onnx, .pb, .pbtxt, .meta, .h5, .keras, .tflite, .xml, .rknn, or a SavedModel.",
    "inputs": "An .npz, an .npy, a test_data_set, a picture or a folder of them. Default: seeded.",
    "expected": "An .npz, an .npy or a test_data_set. Default: what the reference computes.",
    "labelled": "Pictures in a folder for each class. The gate is then the loss of top-1 accuracy.",
    "labels": "The model's classes, one to a line. Default: the folders' numbers, or their order.",
    "max-accuracy-loss": "Points of top-1 accuracy that the toolchain may lose. Default: 1.",
    "calibration": "For int8: pictures, or tensors stacked on axis 0. Default: the inputs.",
    "shape": "Fix an input (x=1x3x224x224) or a named dimension (batch=4).",
    "input-names": "Cut the graph so that these tensors are its inputs.",
    "output-names": "Cut the graph so that these tensors are its outputs.",
    "mean": "Taken from a picture's pixels, which run from 0 to 255.",
    "scale": "Divides the pixels, after the mean is taken.",
    "channel-order": "The order in which the model takes a picture's colours.",
    "preprocess": "Who applies mean and scale: nngate, or the artifact that the converter makes.",
    "latency": "Time each model whose outputs are right, and hold it to its budget.",
    "trust": "Load a Keras file even if it carries code, which then runs.",
}


class Order(StrEnum):
    RGB = "rgb"
    BGR = "bgr"


class Preprocessor(StrEnum):
    HOST = "host"
    CONVERTER = "converter"


def _option(name: str, metavar: str | None = None) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=_HELP[name], case_sensitive=False)


def check(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=_HELP["models"])],
    inputs: Annotated[Path | None, _option("inputs", "FILE")] = None,
    expected: Annotated[Path | None, _option("expected", "FILE")] = None,
    labelled: Annotated[Path | None, _option("labelled", "DIR")] = None,
    labels: Annotated[Path | None, _option("labels", "FILE")] = None,
    max_accuracy_loss: Annotated[str | None, _option("max-accuracy-loss", "POINTS")] = None,
    calibration: Annotated[Path | None, _option("calibration", "FILE")] = None,
    shape: Annotated[list[str] | None, _option("shape", "NAME=SHAPE")] = None,
    input_names: Annotated[list[str] | None, _option("input-names", "A,B")] = None,
    output_names: Annotated[list[str] | None, _option("output-names", "A,B")] = None,
    mean: Annotated[str, _option("mean", "R,G,B")] = "",
    scale: Annotated[str, _option("scale", "R,G,B")] = "",
    channel_order: Annotated[Order, _option("channel-order")] = Order.RGB,
    preprocess: Annotated[Preprocessor, _option("preprocess")] = Preprocessor.HOST,
    trust: Annotated[bool, _option("trust")] = False,
    latency: Annotated[bool, _option("latency")] = False,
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
    against: o.Against = None,
    max_slowdown: o.MaxSlowdown = None,
    measure_only: o.MeasureOnly = False,
    threads: o.Threads = None,
    cpus: o.Cpus = None,
    requests: o.Requests = None,
) -> int:
    """Put your own models through the toolchains."""
    request = Request.of(locals())
    from nngate.cases.case import CHECK, FileCase
    from nngate.cases.formats import identify
    from nngate.cases.images import Preprocessing
    from nngate.cases.labels import DEFAULT_LOSS, Labelled
    from nngate.config.project import Project
    from nngate.pipeline.check import check_files
    from nngate.report import terminal

    project = Project.find(Path.cwd())
    by_converter = preprocess is Preprocessor.CONVERTER
    how = Preprocessing(
        _numbers("mean", mean), _numbers("scale", scale), channel_order is Order.BGR, by_converter
    )
    if labelled and inputs:
        raise UsageError("--labelled gives the inputs, so it does not go with --inputs")
    if not labelled and (labels or max_accuracy_loss):
        raise UsageError("--labels and --max-accuracy-loss need --labelled")
    loss = _points(max_accuracy_loss) if max_accuracy_loss else DEFAULT_LOSS
    cases = [
        FileCase(
            id=typed,
            suite=CHECK,
            file=identify(Path(typed)),
            inputs=inputs,
            expected=expected,
            calibration=calibration,
            shapes=tuple(shape or ()),
            input_names=_names(input_names),
            output_names=_names(output_names),
            preprocessing=how,
            trusted=trust,
            labelled=Labelled(labelled, labels, loss) if labelled else None,
        )
        for typed in dict.fromkeys(models)
    ]
    summary = check_files(
        project,
        request,
        cases,
        lambda result: print(*terminal.progress(result), sep="\n", flush=True),
        timed=latency or bool(request.timing_options),
    )
    print("", *terminal.lines(summary), "", terminal.ending(summary), sep="\n")
    return summary.code


def _names(typed: list[str] | None) -> tuple[str, ...]:
    names = (name.strip() for text in typed or () for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def _points(typed: str) -> float:
    if (points := parse_percent("--max-accuracy-loss", typed)) >= 100:
        raise UsageError(f"--max-accuracy-loss {typed}: give points below 100, such as 0.5")
    return points


def _numbers(name: str, typed: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, typed.strip("[]()").replace(",", " ").split()))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)) or (name == "scale" and 0 in numbers):
        raise UsageError(
            f"--{name} {typed}: give one number, or one for each channel: 58.4,57.1,57.4"
        )
    return numbers
