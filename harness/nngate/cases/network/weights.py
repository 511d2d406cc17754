"""Seeded weights under which a fault in any layer reaches the outputs.

With plain random weights, a deep network's outputs hardly depend on its inner layers. So kernels
are He-scaled, and the network is run on the photos as its weights are drawn: each batch
normalisation gets the statistics that it really sees, and each dense layer is centred. That run
is in float64, which keeps the float32 weights the same on every CPU to within their last bit.

A *steady* network departs from this in three ways, against rounding noise. A normalisation divides
every channel by their common deviation, so that a faint one is not blown up, noise and all. A
kernel's taps are partly alike, so that it passes a picture better than noise. And a dense layer
keeps a bias as large as its outputs vary, so that a picture near the mean still has a signal.
"""

import zlib
from collections.abc import Sequence
from math import prod, sqrt

import numpy as np

from nngate.cases.network import photos, sequence_forward
from nngate.cases.network.forward import forward, walk
from nngate.cases.network.inputs import inputs_for
from nngate.cases.network.layer import Array, Layer, Shape

# Part of every model's definition. Raise it with any change to the weights or to the inputs.
RECIPE = 1
_COMMON = 0.3  # The share of a steady kernel's energy that its taps have in common.
# Between these sizes a deep network's last maps have too few pixels for four photos' statistics.
_SMALL, _VIEWS_IF_SMALL = range(32, 128), 16


def materialise(layers: Sequence[Layer]) -> dict[str, dict[str, Array]]:
    """The weights of each layer."""
    weights: dict[str, dict[str, Array]] = {}

    def step(layer: Layer, operands: list[Array]) -> Array:
        drawn = _draw(layer, operands[0])
        weights[layer.name] = {role: w.astype(np.float32) for role, w in drawn.items()}
        return forward(layer, operands, weights[layer.owner])

    count = _VIEWS_IF_SMALL if layers[0].shape[-1] in _SMALL else photos.COUNT
    walk(layers, inputs_for(layers, range(count)), step)
    return weights


def _for_a_sequence(role: str, shape: Shape, random: np.random.RandomState) -> Array:
    """Normalisations keep such a network's values near one, so it needs no calibration."""
    if role == "scale":
        return random.uniform(0.75, 1.25, shape)
    deviation = sqrt(1 / prod(shape[1:])) if "kernel" in role else 1 if role == "table" else 0.2
    return random.normal(0, deviation, shape)


def _draw(layer: Layer, x: Array) -> dict[str, Array]:
    # Only RandomState promises the same numbers in every NumPy release.
    random = np.random.RandomState(zlib.crc32(layer.name.encode()))
    given, axes = layer.settings, (0, *range(2, x.ndim))
    if layer.kind in sequence_forward.KINDS:
        return {role: _for_a_sequence(role, shape, random) for role, shape in layer.weights.items()}
    if layer.kind == "batch_norm":
        gamma = given["gamma"]
        # A few photos say too little of how one pixel varies, and its noise would be blown up.
        variance = np.mean(x**2, axes) if x[0, 0].size == 1 else x.var(axes)
        return {
            "scale": gamma * random.uniform(0.75, 1.25, layer.channels),
            "offset": gamma * random.normal(0, 0.1, layer.channels) + given.get("level", 0),
            "mean": x.mean(axes),
            "variance": np.full_like(variance, variance.mean())
            if given.get("steady")
            else variance,
        }
    if "kernel" not in layer.weights:
        return {}
    shape = layer.weights["kernel"]
    fan_in = shape[0] if layer.kind == "deconv" else prod(shape[1:])
    kernel = layer.constants.get("kernel", random.normal(0, sqrt(2 / fan_in), shape))
    if given.get("steady") and prod(shape[2:]) > 1:
        common = random.normal(0, sqrt(2 / fan_in), (*shape[:2], 1, 1))
        if layer.kind == "depthwise":  # With one input to a filter, it may not happen to be small.
            common = np.sign(common) * sqrt(2 / fan_in)
        kernel = sqrt(1 - _COMMON) * kernel + sqrt(_COMMON) * common
    if spread := given.get("spread"):
        y = forward(layer, [x], {"kernel": kernel})
        deviation = np.sqrt(y.var(axes).mean())
        gain = spread / deviation
        level = random.normal(given.get("level", 0), given.get("prior", 0), layer.channels)
        return {"kernel": kernel * gain, "bias": level - y.mean(axes) * gain}
    if layer.kind == "dense":
        y = x @ kernel.T
        prior = (
            np.sqrt(y.var(0).mean()) * random.normal(size=len(kernel)) if given.get("steady") else 0
        )
        return {"kernel": kernel, "bias": prior - kernel @ x.mean(0)}
    if "bias" in layer.weights:
        return {"kernel": kernel, "bias": random.normal(0, 0.1, layer.channels)}
    return {"kernel": kernel}
