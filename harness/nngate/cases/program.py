"""An expression laid out as named tensors and a list of steps, as workers take it."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nngate.cases.built import Tensors
from nngate.cases.dtypes import numpy_type
from nngate.cases.expression import Call, Computed, Data, Meaning
from nngate.worker.values import Narrow, Value, as_value


@dataclass(frozen=True)
class Ref:
    """Stands for a tensor among a step's arguments."""

    name: str


@dataclass(frozen=True)
class Step:
    op: str
    operands: list[Any]
    keywords: dict[str, Any]
    outputs: list[str]
    meaning: Meaning | None

    def as_data(self) -> dict[str, Any]:
        def plain(argument: Any) -> Any:
            return resolved(argument, lambda name: {"tensor": name})

        return {
            "op": self.op,
            "operands": plain(self.operands),
            "keywords": {name: plain(value) for name, value in self.keywords.items()},
            "outputs": self.outputs,
        }


def resolved(argument: Any, find: Callable[[str], Any]) -> Any:
    if isinstance(argument, list):
        return [resolved(item, find) for item in argument]
    return find(argument.name) if isinstance(argument, Ref) else argument


@dataclass
class Program:
    framework: str = ""
    data: dict[str, Data] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, results: Sequence[Computed], framework: str = "") -> "Program":
        program = cls(framework or results[0].call.operator._framework)
        program.outputs = [f"y{number or ''}" for number in range(len(results))]
        exits = {(each.call, each.index): program.outputs[n] for n, each in enumerate(results)}
        if len(exits) < len(results):
            raise ValueError("one tensor is given twice as an output")
        leaves: dict[Data, str] = {}
        made: dict[Call, list[str]] = {}

        def visit(thing: Any) -> Any:
            if isinstance(thing, list | tuple):
                return [visit(item) for item in thing]
            if isinstance(thing, Data):
                if thing not in leaves:
                    alike = sum(each.constant == thing.constant for each in leaves)
                    leaves[thing] = f"{'c' if thing.constant else 'x'}{alike or ''}"
                return Ref(leaves[thing])
            if isinstance(thing, Computed):
                return Ref((made.get(thing.call) or add(thing.call))[thing.index])
            if not isinstance(thing, int | float | str | None):
                raise ValueError(f"a {type(thing).__name__} is no argument: see nngate.data.given")
            return thing

        def add(call: Call) -> list[str]:
            operator = call.operator
            if operator._framework not in ("", program.framework):
                raise ValueError(f"{operator} is no operator of {program.framework}")
            operands = visit(call.operands)
            keywords = {name: visit(value) for name, value in call.keywords.items()}
            made[call] = [
                exits.get((call, index), f"t{len(made)}_{index}") for index in range(call.count)
            ]
            step = Step(str(operator), operands, keywords, made[call], operator._meaning)
            program.steps.append(step)
            return made[call]

        visit(results)
        program.data = {name: data for data, name in leaves.items()}
        return program

    @property
    def inputs(self) -> list[str]:
        return [name for name, data in self.data.items() if not data.constant]

    def description(self) -> Iterator[Any]:
        """Everything that the program's result depends on, without drawing any value."""
        for name, data in self.data.items():
            yield name, data.recipe, data.shape, data.dtype, data.open_axes
        yield from (step.as_data() for step in self.steps)

    def draw(self, seed: str) -> dict[str, Value]:
        # Only RandomState promises the same numbers in every NumPy release.
        random = np.random.RandomState(zlib.crc32(seed.encode()))
        return {
            name: as_value(np.asarray(data.draw(random), numpy_type(data.dtype) or object))
            for name, data in self.data.items()
        }

    def in_numpy(self, values: Tensors) -> list[Any] | None:
        """The outputs in NumPy, with floats in float64. None if a step has no `meaning`."""
        known = {name: _widened(value) for name, value in values.items()}
        for step in self.steps:
            if step.meaning is None:
                return None
            keywords = {k: resolved(v, known.__getitem__) for k, v in step.keywords.items()}
            with np.errstate(all="ignore"):
                result = step.meaning(*resolved(step.operands, known.__getitem__), **keywords)
            several = len(step.outputs) > 1 or isinstance(result, tuple)
            known |= zip(step.outputs, result if several else [result], strict=False)
        return [known[name] for name in self.outputs]

    def ports(self, values: Mapping[str, Value]) -> list[dict[str, Any]]:
        """The data as a framework's worker takes it."""
        return [
            {
                "name": name,
                "dtype": data.dtype,
                "shape": [None if n in data.open_axes else s for n, s in enumerate(data.shape)],
                "value": values[name] if data.constant else None,
            }
            for name, data in self.data.items()
        ]


def _widened(value: Any) -> Any:
    if isinstance(value, Narrow):
        wide = np.float64 if "float" in value.dtype else np.int64
        return value.codes.view(numpy_type(value.dtype)).astype(wide)
    return value.astype(np.float64) if value.dtype.kind == "f" else value
