"""Tiny graphs, each of which shows one way in which an adapter can go wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nngate.cases.expression import Operator, onnx_ops
from nngate.frameworks.spelling import Node, Spelling

_MEANINGS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Tanh": np.tanh,
    "Greater": np.greater,
    "Where": np.where,
    "Conv": lambda x, weights: np.einsum("nchw,kc->nkhw", x, weights[:, :, 0, 0]),
}
_MANY = 11  # Then x10 comes before x2, if names are sorted.


def _in_onnx(op: Operator, node: Node) -> Any:
    return op(*node.operands)


IN_ONNX = Spelling({op: partial(_in_onnx, getattr(onnx_ops, op)) for op in _MEANINGS}, lambda y: y)


class Sketch:
    """A graph with its values, as a Spelling takes it. `seed` changes only the inputs."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.RandomState(seed)
        self._values: dict[str, Any] = {}
        self._constants: list[str] = []
        self._nodes: list[dict[str, Any]] = []

    def input(self, *shape: int, dtype: str = "float32") -> str:
        drawn = self._random.uniform(-1, 1, shape)
        whole = drawn > 0 if dtype == "bool" else drawn * 100
        return self._named((drawn if dtype == "float32" else whole).astype(dtype))

    def constant(self, values: Any) -> str:
        self._constants.append(self._named(np.array(values, np.float32)))
        return self._constants[-1]

    def apply(self, op: str, *operands: str) -> str:
        result = self._named(_MEANINGS[op](*map(self._values.get, operands)))
        self._nodes.append({"op": op, "inputs": operands, "outputs": [result], "attributes": {}})
        return result

    def with_outputs(self, outputs: list[str]) -> dict[str, Any]:
        parts = {"values": self._values, "constants": self._constants, "nodes": self._nodes}
        return parts | {"outputs": outputs}

    def _named(self, value: Any) -> str:
        self._values[f"v{len(self._values)}"] = value
        return f"v{len(self._values) - 1}"


@dataclass(frozen=True)
class Probe:
    topic: str
    what: str
    write: Callable[[Sketch], list[str]]  # Returns the outputs.
    advice: str
    seeds: tuple[int, ...] = (0,)  # One for each run of the loaded model.


def _scaled(g: Sketch, factor: float = 0.5) -> list[str]:
    return [g.apply("Tanh", g.apply("Mul", g.input(1, 16), g.constant([factor])))]


def _convolution(g: Sketch, shape: tuple[int, ...]) -> list[str]:
    weights = np.random.RandomState(0).uniform(-1, 1, (4, shape[1], 1, 1))
    return [g.apply("Conv", g.input(*shape), g.constant(weights))]


def _many_inputs(g: Sketch, count: int) -> list[str]:
    total = g.input(1, 16)
    for number in range(1, count):
        factor = g.constant([(-1) ** number * (1 + number / 2)])
        total = g.apply("Add", total, g.apply("Mul", g.input(1, 16), factor))
    return [total]


def _many_outputs(g: Sketch, count: int) -> list[str]:
    """The first output is computed last."""
    chain = [g.input(1, 16)]
    for number in range(count):
        chain.append(g.apply("Add", chain[-1], g.constant([(-1) ** number * (1 + number / 2)])))
    return chain[:0:-1]


def _integers(g: Sketch, dtype: str) -> list[str]:
    return [g.apply("Add", g.input(1, 16, dtype=dtype), g.input(1, 16, dtype=dtype))]


def _comparison(g: Sketch) -> list[str]:
    return [g.apply("Greater", g.input(1, 16), g.input(1, 16))]


def _choice(g: Sketch) -> list[str]:
    return [g.apply("Where", g.input(1, 16, dtype="bool"), g.input(1, 16), g.input(1, 16))]


FIRST = Probe(
    "start", "one input and one output", _scaled, "mend this first, as all else builds on it"
)


def others() -> Iterator[Probe]:
    advice = "keep nothing from an earlier model: each job has a folder of its own"
    yield Probe("second run", "another model", partial(_scaled, factor=-2), advice)
    advice = "`run` is called again on one loaded model: set all inputs, and keep no state"
    yield Probe("second run", "other inputs", _scaled, advice, seeds=(0, 1, 2, 0))
    advice = "tensors come and go in the model's own layout, in C order, with their batch axis"
    for shape in ((1, 3, 5, 7), (1, 4, 4, 4), (2, 3, 5, 7)):
        what = f"an input of {'×'.join(map(str, shape))}"
        yield Probe("layouts", what, partial(_convolution, shape=shape), advice)
    for side, write in (("inputs", _many_inputs), ("outputs", _many_outputs)):
        advice = f"match the runtime's {side} to job.{side} by name, as `job.place` does"
        for count in (3, _MANY):
            yield Probe(f"order of {side}", f"{count} {side}", partial(write, count=count), advice)
    advice = "take and return the types that the job's ports name, or else raise Unsupported"
    for dtype in ("int32", "int64"):
        yield Probe("types", dtype, partial(_integers, dtype=dtype), advice)
    yield Probe("types", "an output of bool", _comparison, advice)
    yield Probe("types", "an input of bool", _choice, advice)
