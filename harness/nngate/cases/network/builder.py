"""The list of layers that a Graph fills, with its inputs and outputs."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from nngate.cases.network.layer import Layer, Shape
from nngate.cases.network.task import Task


class Builder:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.measure: Task | None = None
        # Set this first, for a network whose rounding noise would drown its faults: one with few
        # shortcuts, or on a small picture. weights.py says what it changes.
        self.steady = False
        self.steps = 1  # Set this first, for a network with a state: how often it is run.

    @property
    def parameter_count(self) -> int:
        """The number of weights as papers count them: without batch normalisation statistics."""
        roles = (item for layer in self.layers for item in layer.weights.items())
        return sum(prod(shape) for role, shape in roles if role not in ("mean", "variance"))

    def output(self, name: str, x: Layer, feeds: Layer | None = None) -> None:
        """Make `x` an output of the model. Call it once `x` has all its other readers.

        At the next step, the state `feeds` is given this output.
        """
        if feeds and (feeds.settings.get("holds") != "state" or feeds.shape != x.shape):
            raise ValueError(f"{feeds.name} {feeds.shape} is no state for {name} {x.shape}")
        names = {each.name for each in self.layers}
        shared = any(each.owner == x.name != each.name for each in self.layers)
        if x.port or shared or x.name not in names or name in names:
            raise ValueError(f"{x.name} cannot become the output {name}: one of them is taken")

        def renamed(layer: Layer) -> Layer:
            if layer.name == x.name:
                settings = layer.settings | without_defaults(feeds=feeds and feeds.name)
                return replace(layer, name=name, port="output", settings=settings)
            return replace(layer, inputs=tuple(name if n == x.name else n for n in layer.inputs))

        self.layers = list(map(renamed, self.layers))

    def task(self, kind: str, *outputs: str, answers: Sequence[int] = ()) -> None:
        """Report the task's own metric for these outputs in each result: see docs/models.md."""
        if self.steps > 1:
            raise ValueError("a model with several steps has no task")
        self.measure = Task(kind, outputs, tuple(answers))
        self.measure.check([layer.name for layer in self.layers if layer.port == "output"])

    def _layer(
        self,
        kind: str,
        shape: Shape,
        inputs: list[Layer],
        weights: dict[str, Shape] | None = None,
        regions: int = 0,
        **settings: Any,
    ) -> Layer:
        names = tuple(each.name for each in inputs)
        if gone := set(names) - {each.name for each in self.layers}:
            raise ValueError(f"{gone.pop()} is not in this graph, or was made an output too early")
        name, rows = f"{kind}_{len(self.layers)}", regions or inputs[0].regions
        return self._append(Layer(name, kind, shape, names, settings, weights or {}, regions=rows))

    def _append(self, layer: Layer) -> Layer:
        if any(each.name == layer.name for each in self.layers):
            raise ValueError(f"two layers are named {layer.name}")
        self.layers.append(layer)
        return layer


def without_defaults(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}
