"""A built model, and the data to try it with."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nngate.config.tolerance import Tolerance
from nngate.formats.registry import FORMATS
from nngate.results import WrongOutput
from nngate.worker.adapter import Normalise
from nngate.worker.spool import NamedValues
from nngate.worker.values import Value

Tensors = Mapping[str, Value]
Outputs = Sequence[Sequence[Value]]  # For each sample, its outputs in the model's order.
# Stateful operators of TensorFlow and OpenVINO, then of TFLite. ONNX has none.
_KEEPS_STATE = re.compile(
    r"Assign\w*|ResourceScatter\w+|ReadValue"
    r"|ASSIGN_VARIABLE|SVDF|(UNI|BI)DIRECTIONAL_SEQUENCE_\w+"
)


@dataclass(frozen=True)
class Declared:
    """An input or output as the model declares it. An open dimension is its name, or None."""

    name: str
    dtype: str
    shape: list[int | str | None] | None
    tensor: str = ""  # Its name in the file's graph, where that differs.
    quantisation: tuple[float, int] | None = None  # The scale and zero point of an integer one.
    step: float = 0.0  # The scale of the quantised tensor that a float output is made from.
    unrounded: bool = False  # Whether an output is computed in fp32, though the model has less.
    span: tuple[float, float] | None = None  # The range to which a float input is quantised.
    narrowed: bool = False  # Whether its exporter gave it 32 bits in place of 64.

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(self.shape) == len(shape) and all(a == b for a, b in pairs if isinstance(a, int))

    def show_shape(self) -> str:
        return "any" if self.shape is None else show_shape(self.shape)


@dataclass(frozen=True)
class Range:
    """The range of a random output: its values lie `any`where in it, or only at its `ends`."""

    low: NDArray[Any]
    high: NDArray[Any]
    values: Literal["any", "ends"]


@dataclass(frozen=True)
class Model:
    path: Path
    format: str
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    ops: tuple[str, ...]
    opset: int | None
    types: tuple[str, ...]
    quantised: bool
    random: Mapping[str, Range | None]  # None where the range is unknown.
    sidecars: tuple[str, ...]  # Files that belong to it, relative to its folder.
    doubt: str | None  # A framework's complaint, which counts only if the oracle refuses too.
    exporter: str = ""  # The exporter that wrote it, where its framework has a choice of them.

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "Model":
        """Make a Model from the description that a framework's worker returns."""
        return cls(
            path=Path(info["path"]),
            format=info["format"],
            inputs=tuple(Declared(**port) for port in info["inputs"]),
            outputs=tuple(Declared(**port) for port in info["outputs"]),
            ops=tuple(info["ops"]),
            opset=info.get("opset"),
            types=tuple(info["types"]),
            quantised=info.get("quantised", False),
            random={name: rule and Range(**rule) for name, rule in info.get("random", {}).items()},
            sidecars=tuple(info.get("sidecars", ())),
            doubt=info.get("doubt"),
            exporter=info.get("exporter", ""),
        )

    @property
    def stateful(self) -> bool:
        """Whether a run may leave something in the loaded model that the next run reads."""
        named_alike = not FORMATS[self.format].stateful_ops.isdisjoint(self.ops)
        return named_alike or any(map(_KEEPS_STATE.fullmatch, self.ops))

    def as_outputs(self, tensors: Tensors) -> list[Value]:
        """The tensors as a toolchain would return them. A model may list one output twice."""
        return [tensors[port.name] for port in self.outputs]

    def copy_to(self, folder: Path) -> Path:
        """Copy the model and its sidecar files to `folder`, and return the copy's path."""
        if self.path.is_dir():
            return Path(shutil.copytree(self.path, folder / "model", copy_function=shutil.copyfile))
        own_name = FORMATS[self.format].keeps_file_name
        copy = folder / (self.path.name if own_name else f"model.{self.format}")
        others = [(self.path.parent / name, folder / name) for name in self.sidecars]
        for source, destination in [(self.path, copy), *others]:
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)
        return copy


@dataclass(frozen=True)
class Sample:
    """One run of a model: its inputs and its expected outputs, each in the model's order."""

    inputs: Tensors
    expected: Tensors = field(default_factory=dict)
    name: str = ""  # Tells it from the trial's other samples.
    extra: bool = False  # Whether it is judged only if the samples before it are right.

    def in_order_of(self, model: Model) -> "Sample":
        outputs = [port for port in model.outputs if port.name in self.expected]
        inputs = for_ports(self.inputs, model.inputs)
        return replace(self, inputs=inputs, expected=for_ports(self.expected, outputs))

    def label(self, output: str) -> str:
        return f"{output} for {self.name}" if self.name else output


def for_ports(tensors: Tensors, ports: Sequence[Declared]) -> Tensors:
    """The tensors of these ports, in their order."""
    names = [port.name for port in ports]
    if any(port.narrowed for port in ports):
        return {
            p.name: np.asarray(tensors[p.name], p.dtype) if p.narrowed else tensors[p.name]
            for p in ports
        }
    if isinstance(tensors, NamedValues):  # They may be on disk, and stay there.
        return tensors.only(names)
    return {name: tensors[name] for name in names}


@dataclass(frozen=True)
class Trial:
    """A built case: the model, its inputs and its expected outputs."""

    model: Model
    samples: tuple[Sample, ...]
    reference: str | None = None
    definition: str = ""
    deep: bool = False  # Whether int8 is judged by signal-to-noise ratio, rather than in steps.
    calibration: tuple[Tensors, ...] = ()  # For int8. By default, the samples' inputs.
    normalise: Mapping[str, Normalise] = field(default_factory=dict)
    labels: tuple[int, ...] = ()  # Each sample's class.
    notes: tuple[str, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()
    repeats: int = 0  # How often the last sample is run again on the loaded model, if it is cheap.
    # The inputs whose shape differs from sample to sample, with None for such a side.
    open_shapes: Mapping[str, list[int | None] | None] = field(default_factory=dict)
    stored_as: str = ""  # The coarser type in which the expected values were saved.
    chosen: frozenset[str] = frozenset()  # Outputs that follow a tie, which its judge allows for.
    passing: bool = False  # Whether it is made for one attempt, and not worth a place in the cache.
    patience: float | None = None  # The seconds that an oracle may take, if less than usual.
    part_of_quantised: bool = False  # Whether it was cut from a model that is already quantised.
    asks_optimised: bool = False  # Whether the toolchain is to tell what its optimiser made.

    def expecting(self, outputs: Sequence[Tensors]) -> "Trial":
        """A copy of the trial, with these expected outputs for each sample."""
        pairs = zip(self.samples, outputs, strict=True)
        samples = (replace(s, expected=each).in_order_of(self.model) for s, each in pairs)
        return replace(self, samples=tuple(samples))

    def shape_fed(self, name: str) -> Sequence[int | None] | None:
        if name in self.open_shapes:
            return self.open_shapes[name]
        return getattr(self.samples[0].inputs[name], "shape", None)

    def wrong_samples(self, faults: Sequence[WrongOutput]) -> list[int]:
        """The numbers of the samples that these faults are in."""
        labels = {name for f in faults for name in (f.output, f.output.rpartition("[")[0])}
        return [
            number
            for number, sample in enumerate(self.samples)
            if any(sample.label(port.name) in labels for port in self.model.outputs)
        ]

    def expected(self) -> Iterator[tuple[str, Declared, Value]]:
        """Every output of every sample in turn, under a name that tells them apart."""
        for sample in self.samples:
            for port in self.model.outputs:
                yield sample.label(port.name), port, sample.expected[port.name]


def show_shape(shape: Any) -> str:
    return f"[{','.join('?' if side is None else str(side) for side in shape)}]"
