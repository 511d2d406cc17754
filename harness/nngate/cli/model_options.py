"""The options that say what a model file is fed, for `check`, `reduce` and `bisect`."""

import math
from collections.abc import Mapping
from enum import StrEnum
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nngate.errors import UsageError, readable

if TYPE_CHECKING:
    from nngate.cases.case import FileCase

KINDS = ".onnx, .pb, .pbtxt, .meta, .h5, .keras, .tflite, .pt2, .pt, .xml, .rknn, or a SavedModel."


class Order(StrEnum):
    RGB = "rgb"
    BGR = "bgr"


def option(name: str, metavar: str | None, help: str, **more: Any) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=help, case_sensitive=False, **more)


Subject = Annotated[
    str, typer.Argument(metavar="MODEL|CASE", help="A model file, or the id of a suite's case.")
]
Inputs = Annotated[
    list[Path] | None,
    option(
        "inputs",
        "FILE",
        "An .npz, an .npy, a test_data_set, a picture or a folder of them. "
        "Repeat for more samples. Default: seeded.",
    ),
]
Expected = Annotated[
    list[Path] | None,
    option(
        "expected",
        "FILE",
        "An .npz, an .npy or a test_data_set, for each --inputs. "
        "Default: what the reference computes.",
    ),
]
Calibration = Annotated[
    list[Path] | None,
    option(
        "calibration",
        "FILE",
        "For int8: pictures, or tensors stacked on axis 0. Repeat for more. Default: the inputs.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    option(
        "shape",
        "NAME=SHAPE",
        "Fix an input (x=1x3x224x224) or a named dimension (batch=4). "
        "Repeat a name to run each shape on the one loaded model.",
    ),
]
Samples = Annotated[int | None, option("samples", "N", "Run this many seeded samples.", min=1)]
Ranges = Annotated[
    list[str] | None, option("range", "NAME=LOW:HIGH", "The values that a seeded input takes.")
]
States = Annotated[
    list[str] | None,
    option("state", "OUTPUT=INPUT", "Feed an output back at each step. A * pairs many."),
]
Steps = Annotated[int | None, option("steps", "N", "With --state: run this many steps.", min=1)]
InputNames = Annotated[
    list[str] | None,
    option("input-names", "A,B", "Cut the graph so that these tensors are its inputs."),
]
OutputNames = Annotated[
    list[str] | None,
    option("output-names", "A,B", "Cut the graph so that these tensors are its outputs."),
]
Mean = Annotated[
    str, option("mean", "R,G,B", "Taken from a picture's pixels, which run from 0 to 255.")
]
Scale = Annotated[str, option("scale", "R,G,B", "Divides the pixels, after the mean is taken.")]
ChannelOrder = Annotated[
    Order, option("channel-order", None, "The order in which the model takes a picture's colours.")
]
Letterbox = Annotated[
    bool | None,
    typer.Option(
        "--letterbox/--no-letterbox",
        help="Keep a picture's proportions, and pad it. Default: with --measure detection.",
    ),
]
Measures = Annotated[
    list[str] | None,
    option(
        "measure",
        "NAME[=MIN]",
        "Gate on the task: top1, embedding, next-token, detection, segmentation, psnr, "
        "or FILE.py:FUNCTION.",
    ),
]
MeasureOutputs = Annotated[
    list[str] | None,
    option("measure-outputs", "A,B", "The outputs that --measure reads. Default: those that fit."),
]
Trust = Annotated[
    bool,
    option(
        "trust", None, "Load a file that can run code: .pt2, TorchScript, or Keras with code in it."
    ),
]


def file_case(typed: str, given: Mapping[str, Any]) -> "FileCase":
    """The case for a model file. `given` has the command's arguments, by option name."""
    from nngate.cases.case import CHECK, FileCase
    from nngate.cases.images import Preprocessing
    from nngate.cases.measure import Measure
    from nngate.formats.model_file import identify

    mean, scale = (_numbers(name, given[name]) for name in ("mean", "scale"))
    inputs, expected = given["inputs"] or [None], given["expected"] or []
    if len(expected) not in (0, len(inputs)):
        raise UsageError(
            f"there are {len(expected)} --expected: give one for each --inputs, or none"
        )
    first, *more = dict.fromkeys(zip_longest(inputs, expected))
    if twice := [path for path, _ in more if inputs.count(path) > 1]:
        raise UsageError(f"--inputs {twice[0]} is given more than once")
    return FileCase(
        id=readable(typed),
        typed=typed,
        suite=CHECK,
        file=identify(Path(typed)),
        inputs=first[0],
        expected=first[1],
        more_data=tuple(more),
        calibration=tuple(given["calibration"] or ()),
        shapes=tuple(given["shape"] or ()),
        samples=given["samples"] or 0,
        ranges=tuple(given["range"] or ()),
        states=tuple(given["state"] or ()),
        steps=given["steps"] or 0,
        input_names=names_in(given["input_names"]),
        output_names=names_in(given["output_names"]),
        preprocessing=Preprocessing(mean, scale, bgr=given["channel_order"] is Order.BGR),
        measures=tuple(dict.fromkeys(map(Measure.parse, given["measure"] or ()))),
        measure_outputs=names_in(given["measure_outputs"]),
        letterbox=given["letterbox"],
        trusted=given["trust"],
    )


def subject_of(typed: str, given: Mapping[str, Any]) -> "FileCase | str":
    from nngate.triage.subject import is_case

    of_files = (
        "inputs",
        "expected",
        "calibration",
        *("shape", "samples", "range", "state", "steps", "measure", "measure_outputs", "letterbox"),
        "input_names",
        "output_names",
        "mean",
        "scale",
        "labelled",
    )
    case = is_case(typed)
    if case and given["channel_order"] is Order.BGR:
        raise UsageError(f"--channel-order is not for a case, and {typed} is no file")
    if stray := [name for name in (of_files if case else ("opset", "batch")) if given.get(name)]:
        raise UsageError(
            f"--{stray[0].replace('_', '-')} is not for a {'case' if case else 'file'}, "
            f"and {typed} is {'no file' if case else 'one'}"
        )
    return typed if case else file_case(typed, given)


def names_in(typed: list[str] | None) -> tuple[str, ...]:
    names = (name.strip() for text in typed or () for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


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
