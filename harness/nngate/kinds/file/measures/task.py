"""The base class of task measures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nngate.cases.built import Sample, Tensors, Trial, show_shape
from nngate.cases.measure import Measure
from nngate.config import tools
from nngate.formats.registry import FORMATS
from nngate.frameworks.base import Framework
from nngate.frameworks.reader import Reader
from nngate.judge.numbers import Array, as_numbers
from nngate.kinds.file.drawing import Use
from nngate.worker.values import Narrow, Value, type_name


class Misfit(Exception):
    """The measure cannot be taken of this model's outputs."""


class Score(NamedTuple):
    value: float
    weight: float = 1  # How many things it counts. With none, the sample tells nothing.


@dataclass
class Context:
    framework: Framework
    trial: Trial

    def worker(self, name: str) -> Reader:
        return self.framework.beside(tools.measures(name, self.framework.tool.root))

    @property
    def channels_last(self) -> bool:
        return FORMATS[self.trial.model.format].channels_last

    def kept(self, sample: Sample, shape: tuple[int, ...]) -> Array:
        """Which tokens of a batch of this shape are no padding."""
        for mask in (np.asarray(sample.inputs[name]) for name in self._masks):
            if mask.ndim == len(shape) and mask.shape[:-1] == shape[:-1] and mask.shape >= shape:
                return np.asarray(mask[..., -shape[-1] :] != 0)  # It may cover a cache too.
        return np.ones(shape, bool)

    @cached_property
    def _masks(self) -> list[str]:
        model, inputs = self.trial.model, self.trial.samples[0].inputs
        shapes = {name: getattr(value, "shape", ()) for name, value in inputs.items()}
        found = self.framework.input_uses(model, shapes)[1]
        return [p.name for p in model.inputs if Use.of(p, found.get(p.name)).role == "mask"]


class Task:
    metric: str  # Its name among a result's metrics.
    words: str
    needs: str  # Completes "it needs ...".
    averaged = True  # Whether the samples' mean counts, or else the worst sample.
    nothing = "every token is padding, so nothing is compared"

    def __init__(self, measure: Measure, context: Context, offered: Tensors) -> None:
        """Choose among the `offered` outputs of the first sample. Raises Misfit."""
        self.context, self.minimum = context, measure.minimum or 0.0
        tensors = {n: x for n, x in offered.items() if isinstance(x, np.ndarray | Narrow)}
        self.outputs = self.chosen({name: as_numbers(x) for name, x in tensors.items()})
        if not self.outputs:
            found = (f"{n} is {type_name(x)} {show_shape(x.shape)}" for n, x in tensors.items())
            raise Misfit(
                f"it needs {self.needs}, and {', '.join(found) or 'no output is a tensor'}"
            )

    def chosen(self, offered: dict[str, Array]) -> list[str]:
        return [name for name, x in offered.items() if x.dtype.kind in "biuf" and self.fits(x)][:1]

    def fits(self, x: Array) -> bool:
        raise NotImplementedError

    def score(self, sample: Sample, actual: Tensors) -> Score:
        raise NotImplementedError

    def can_read(self, want: Value, got: Value) -> bool:
        if type_name(want) != type_name(got) or not isinstance(want, np.ndarray | Narrow):
            return type_name(want) == type_name(got)
        a, b = as_numbers(want), as_numbers(got)
        return a.shape == b.shape and (
            a.dtype.kind != "f" or bool(np.all(np.isfinite(a) == np.isfinite(b)))
        )

    def differs_in_one_size(self, want: Value, got: Value) -> bool:
        """Whether `got` is finite, and like `want` but for how many rows it has."""
        if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray)):
            return False
        alike = (want.dtype, want.ndim) == (got.dtype, got.ndim) and want.dtype.kind in "biuf"
        one = alike and np.sum(np.not_equal(want.shape, got.shape)) == 1
        return bool(one and np.isfinite(got).all())

    def real(self, outputs: Tensors, name: str) -> Array:
        """An output as finite floats, with quantised codes as what they stand for."""
        (port,) = (port for port in self.context.trial.model.outputs if port.name == name)
        step, zero = port.quantisation or (1, 0)
        values = np.asarray(as_numbers(outputs[name]), np.float64)
        return np.asarray((np.nan_to_num(values, posinf=1e30, neginf=-1e30) - zero) * step)

    def pair(self, sample: Sample, actual: Tensors) -> tuple[Array, Array]:
        return self.real(sample.expected, self.outputs[0]), self.real(actual, self.outputs[0])

    @cached_property
    def library(self) -> Callable[..., Any]:
        return self.context.worker("standard").ask
