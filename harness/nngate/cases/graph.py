"""The builder that reference models are written with, once for every framework.

It records layers and their shapes. No weight is drawn until `weights.materialise` is asked.
"""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """A layer, and the tensor that it makes. `shape` is channels first, without the batch."""

    name: str
    kind: str
    shape: Shape
    inputs: tuple[str, ...] = ()
    settings: dict[str, float | str] = field(default_factory=dict)
    weights: dict[str, Shape] = field(default_factory=dict)
    port: Literal["input", "output"] | None = None

    @property
    def channels(self) -> int:
        return self.shape[0]


class Graph:
    def __init__(self) -> None:
        self.layers: list[Layer] = []

    @property
    def parameter_count(self) -> int:
        """As papers count them: without the statistics of batch normalisation."""
        learnt = (
            s
            for each in self.layers
            for r, s in each.weights.items()
            if r not in ("mean", "variance")
        )
        return sum(map(prod, learnt))

    def image(self, name: str, size: int) -> Layer:
        """An RGB input, which is fed with photos scaled to lie between -1 and 1."""
        return self._append(Layer(name, "input", (3, size, size), port="input"))

    def output(self, name: str, x: Layer) -> None:
        """Make `x` an output of the model. Call it once `x` has all its other readers."""
        if x.port or x not in self.layers or any(each.name == name for each in self.layers):
            raise ValueError(f"{x.name} cannot become the output {name}: one of them is taken")

        def renamed(layer: Layer) -> Layer:
            if layer.name == x.name:
                return replace(layer, name=name, port="output")
            return replace(layer, inputs=tuple(name if n == x.name else n for n in layer.inputs))

        self.layers = list(map(renamed, self.layers))

    def conv(
        self, x: Layer, channels: int, kernel: int, stride: int = 1, *, bias: bool = False
    ) -> Layer:
        """A square convolution, padded by half its kernel on every side."""
        weights: dict[str, Shape] = {"kernel": (channels, x.channels, kernel, kernel)}
        if bias:
            weights["bias"] = (channels,)
        return self._window("conv", x, channels, kernel, stride, weights)

    def batch_norm(self, x: Layer, gamma: float = 1.0) -> Layer:
        """Its statistics are measured on the photos; its scales scatter around `gamma`."""
        weights = dict.fromkeys(("scale", "offset", "mean", "variance"), (x.channels,))
        return self._layer("batch_norm", x.shape, [x], dict(weights), gamma=gamma, epsilon=1e-5)

    def relu(self, x: Layer) -> Layer:
        return self._layer("relu", x.shape, [x])

    def add(self, x: Layer, y: Layer) -> Layer:
        if x.shape != y.shape:
            raise ValueError(f"cannot add {x.name} {x.shape} and {y.name} {y.shape}")
        return self._layer("add", x.shape, [x, y])

    def max_pool(self, x: Layer, kernel: int, stride: int) -> Layer:
        return self._window("max_pool", x, x.channels, kernel, stride, {})

    def global_average_pool(self, x: Layer) -> Layer:
        return self._layer("global_average_pool", (x.channels,), [x])

    def dense(self, x: Layer, units: int) -> Layer:
        """Its bias centres the outputs over the photos, so that they depend on the input."""
        if len(x.shape) != 1:
            raise ValueError(f"dense takes a vector, and {x.name} is {x.shape}")
        return self._layer(
            "dense", (units,), [x], {"kernel": (units, x.channels), "bias": (units,)}
        )

    def _window(
        self,
        kind: str,
        x: Layer,
        channels: int,
        kernel: int,
        stride: int,
        weights: dict[str, Shape],
    ) -> Layer:
        pad = (kernel - 1) // 2
        sides = [(side + 2 * pad - kernel) // stride + 1 for side in x.shape[1:]]
        if len(sides) != 2 or min(sides) < 1:
            raise ValueError(f"a {kernel}×{kernel} {kind} does not fit {x.name} {x.shape}")
        return self._layer(
            kind, (channels, *sides), [x], weights, kernel=kernel, stride=stride, pad=pad
        )

    def _layer(
        self,
        kind: str,
        shape: Shape,
        inputs: list[Layer],
        weights: dict[str, Shape] | None = None,
        **settings: float | str,
    ) -> Layer:
        names = tuple(each.name for each in inputs)
        if gone := set(names) - {each.name for each in self.layers}:
            raise ValueError(f"{gone.pop()} is not in this graph, or was made an output too early")
        return self._append(
            Layer(f"{kind}_{len(self.layers)}", kind, shape, names, settings, weights or {})
        )

    def _append(self, layer: Layer) -> Layer:
        if any(each.name == layer.name for each in self.layers):
            raise ValueError(f"two layers are named {layer.name}")
        self.layers.append(layer)
        return layer
