"""Writes a generated ONNX graph with the operators of another framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from nngate.cache import digest
from nngate.cases.built import Tensors
from nngate.cases.expression import Computed, Data
from nngate.cases.program import Program

_TYPES = ("float32", "int32", "int64", "bool")


class NoSpelling(Exception):
    """The framework has no way to say what the graph says."""


def need(condition: object) -> None:
    if not condition:
        raise NoSpelling("one of its nodes has a form that the framework lacks")


def data(value: Any, constant: bool = True) -> Data:
    recipe = ("values", digest(value.tobytes().hex()))
    return Data(recipe, lambda _: value, value.shape, value.dtype.name, constant=constant)


@dataclass(frozen=True)
class Node:
    """An ONNX node. All values are known, so sizes and axes can be written as numbers."""

    operands: Sequence[Any]  # As the framework's expressions. None for one that is left out.
    values: Sequence[Any]
    results: Sequence[Any]
    attributes: Mapping[str, Any]

    @property
    def x(self) -> Any:
        return self.operands[0]

    @property
    def rank(self) -> int:
        return int(self.values[0].ndim)

    @property
    def shape(self) -> list[int]:
        """Of its result."""
        return list(self.results[0].shape)

    def get(self, name: str, default: Any = None, place: int = 0) -> Any:
        """An attribute, or else the values of the input at `place`."""
        if 0 < place < len(self.values) and self.values[place] is not None:
            return self.values[place].tolist()
        return self.attributes.get(name, default)

    def axis(self, default: int = 0) -> int:
        return int(self.get("axis", default) % max(self.rank, 1))

    def axes(self) -> list[int]:
        """Those of a reduction."""
        need(self.rank and not self.get("noop_with_empty_axes"))
        return [axis % self.rank for axis in self.get("axes", place=1) or range(self.rank)]

    def slices(self) -> list[range]:
        """What a Slice takes along each axis."""
        starts, ends, sides = (
            self.get("starts", place=1),
            self.get("ends", place=2),
            self.values[0].shape,
        )
        axes, steps = self.get("axes", range(len(starts)), 3), self.get("", [1] * len(starts), 4)
        taken = [range(side) for side in sides]
        for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
            taken[axis] = taken[axis][slice(*bounds)]
        return taken

    def pads(self) -> list[list[int]]:
        """A Pad's widths before and after each axis."""
        widths = self.get("pads", place=1)
        need(len(widths) == 2 * self.rank > 0 and not self.values[3:] and min(widths) >= 0)
        return [widths[axis :: self.rank] for axis in range(self.rank)]

    def window(self) -> tuple[list[int], list[int], list[int], list[list[int]]]:
        """The kernel, strides, dilations and pads of a window over rows and columns."""
        need(self.rank == 4 and self.get("auto_pad", "NOTSET") in ("NOTSET", "VALID"))
        need(len(self.results) == 1 and not self.get("ceil_mode"))
        kernel, pads = (
            self.get("kernel_shape") or self.values[1].shape[2:],
            self.get("pads", [0] * 4),
        )
        steps = (self.get(name, [1, 1]) for name in ("strides", "dilations"))
        return list(kernel), next(steps), next(steps), [pads[::2], pads[1::2]]


Writer = Callable[[Node], Any]


def applied(function: Any) -> Writer:
    return lambda node: function(*node.operands)


def folded(function: Any) -> Writer:
    """For an operator with any number of operands, from a function of two."""
    return lambda node: reduce(function, node.operands)


@dataclass(frozen=True)
class Spelling:
    writers: Mapping[str, Writer]  # By ONNX's operator.
    copy: Callable[[Any], Any]  # Makes an output of what a writer gave.

    def program(self, graph: Mapping[str, Any] | None) -> tuple[Program, Tensors]:
        """The graph, and its expected outputs."""
        if graph is None:
            raise NoSpelling("it has subgraphs, or values that are no plain tensors")
        values, nodes, ends = graph["values"], graph["nodes"], graph["outputs"]
        known: dict[str, Any] = {"": None}
        for node in nodes:
            for name in (name for name in node["inputs"] if name not in known):
                known[name] = data(values[name], name in graph["constants"])
            operands = [known[name] for name in node["inputs"]]
            fed, gave = ([values.get(n) for n in node[side]] for side in ("inputs", "outputs"))
            written = self._written(node["op"], Node(operands, fed, gave, node["attributes"]))
            known |= zip(node["outputs"], written, strict=False)
        outputs = [self.copy(known[name]) for name in ends]
        need(outputs and all(isinstance(each, Computed) for each in outputs))
        program = Program.of(outputs)
        need(program.inputs)
        return program, dict(zip(program.outputs, map(values.get, ends), strict=True))

    def _written(self, op: str, node: Node) -> Sequence[Any]:
        if op not in self.writers:
            raise NoSpelling(f"{op} is not written in that framework")
        need(all(x is None or x.dtype.name in _TYPES for x in (*node.values, *node.results)))
        try:
            written = self.writers[op](node)
        except (TypeError, ValueError, LookupError) as error:  # A near miss can have any form.
            raise NoSpelling(f"this form of {op} was not foreseen: {error!r}") from error
        results = written if isinstance(written, tuple) else (written,)
        need(len(results) == len(node.results))
        return results
