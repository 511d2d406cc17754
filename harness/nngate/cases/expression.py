"""The expressions that op cases and patterns are written in: data, and operators on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from numpy.random import RandomState

Meaning = Callable[..., Any]


class Operand:
    """Arithmetic on operands stands for ONNX's Add, Sub, Mul and Div."""

    def __add__(self, other: object) -> "Operand":
        return _arithmetic("Add", lambda a, b: a + b, self, other)

    def __radd__(self, other: object) -> "Operand":
        return _arithmetic("Add", lambda a, b: a + b, other, self)

    def __sub__(self, other: object) -> "Operand":
        return _arithmetic("Sub", lambda a, b: a - b, self, other)

    def __rsub__(self, other: object) -> "Operand":
        return _arithmetic("Sub", lambda a, b: a - b, other, self)

    def __mul__(self, other: object) -> "Operand":
        return _arithmetic("Mul", lambda a, b: a * b, self, other)

    def __rmul__(self, other: object) -> "Operand":
        return _arithmetic("Mul", lambda a, b: a * b, other, self)

    # Div has no NumPy implementation, as NumPy's / does not truncate integers.
    def __truediv__(self, other: object) -> "Operand":
        return _arithmetic("Div", None, self, other)

    def __rtruediv__(self, other: object) -> "Operand":
        return _arithmetic("Div", None, other, self)


@dataclass(frozen=True, eq=False)
class Data(Operand):
    """A tensor that is drawn only when a test needs it. Use one twice, and it is one tensor."""

    recipe: tuple[Any, ...]  # Describes what `draw` does. Part of the case's definition.
    draw: Callable[[RandomState], Any]
    shape: tuple[int, ...]
    dtype: str
    down_to: str = "int8"  # The coarsest precision that can hold it.
    constant: bool = False
    open_axes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Call:
    operator: "Operator"
    operands: tuple[Any, ...]
    keywords: Mapping[str, Any]
    count: int


@dataclass(frozen=True, eq=False)
class Computed(Operand):
    call: Call
    index: int


@dataclass(frozen=True)
class Operator:
    """An operator of ONNX or ATen, a TensorFlow function, a Keras layer, or their namespace."""

    _framework: str
    _path: str = ""
    _meaning: Meaning | None = None

    def __getattr__(self, name: str) -> "Operator":
        if name.startswith("__") or name == "_framework":
            raise AttributeError(name)
        return Operator(self._framework, f"{self._path}.{name}".lstrip("."))

    def __str__(self) -> str:
        return self._path

    def meaning(self, numpy: Meaning) -> "Operator":
        """A copy of the operator with a NumPy implementation, which gets the same arguments."""
        return replace(self, _meaning=numpy)

    def __call__(self, *operands: Any, outputs: int = 1, **keywords: Any) -> Any:
        """Apply the operator. Several `outputs` give a tuple. A None keyword is left out."""
        given = {name: value for name, value in keywords.items() if value is not None}
        call = Call(self, operands, given, outputs)
        results = tuple(Computed(call, index) for index in range(outputs))
        return results if outputs > 1 else results[0]


def _arithmetic(name: str, numpy: Meaning | None, *operands: object) -> Operand:
    return Computed(Call(Operator("onnx", name, numpy), operands, {}, 1), 0)


onnx_ops = Operator("onnx")
tflite_ops = Operator("litert")
tf_ops = Operator("tensorflow", "tf")
aten_ops = Operator("torch", "aten")
keras_layers = Operator("tensorflow", "keras")
