"""The builder that reference models are written with.

It records layers and their shapes. No weight is drawn until `weights.materialise` is asked.
Axes are counted without the batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nngate.cases.network.builder import without_defaults
from nngate.cases.network.layer import Layer, Shape
from nngate.cases.network.sequences import SequenceLayers

Sides = int | tuple[int, int]


class Graph(SequenceLayers):
    def image(
        self, name: str, size: int, mean: Sequence[float] = (), scale: Sequence[float] = ()
    ) -> Layer:
        """An RGB input, fed with `(pixel - mean) / scale` of photos: by default, from -1 to 1."""
        settings = without_defaults(mean=list(mean), scale=list(scale))
        return self._append(Layer(name, "input", (3, size, size), (), settings, port="input"))

    def conv(
        self,
        x: Layer,
        channels: int,
        kernel: Sides,
        stride: int = 1,
        *,
        bias: bool = False,
        pad: int | None = None,
        dilation: int = 1,
        spread: float = 0,
        level: float = 0,
        fixed: Any = None,
    ) -> Layer:
        """A convolution, padded by half its kernel on every side unless `pad` is given.

        With `spread`, it has a bias, and its outputs have that deviation and the mean `level` on
        the photos. `fixed` gives the kernel's values.
        """
        weights: dict[str, Shape] = {"kernel": (channels, x.channels, *_pair(kernel))}
        weights |= {"bias": (channels,)} if bias or spread else {}
        more = without_defaults(spread=spread, level=level)
        layer = self._window("conv", x, channels, kernel, stride, pad, dilation, weights, more)
        if fixed is not None:
            layer.constants["kernel"] = np.asarray(fixed, np.float32).reshape(weights["kernel"])
        return layer

    def again(self, conv: Layer, x: Layer) -> Layer:
        """Apply an earlier convolution, with its weights, to another map. Not in TensorFlow."""
        given = conv.settings
        window = (given["kernel"], given["stride"], None, given.get("dilation", 1))
        if conv.kind != "conv" or conv.weights["kernel"][1] != x.channels:
            raise ValueError(f"{conv.name} is no convolution for {x.name} {x.shape}")
        return self._window("conv", x, conv.channels, *window, {}, {"shares": conv.name})

    def depthwise(self, x: Layer, kernel: int, stride: int = 1, *, dilation: int = 1) -> Layer:
        weights: dict[str, Shape] = {"kernel": (x.channels, 1, kernel, kernel)}
        return self._window("depthwise", x, x.channels, kernel, stride, None, dilation, weights)

    def deconv(self, x: Layer, channels: int) -> Layer:
        """A 2×2 transposed convolution with a bias, which doubles the map. Not in TensorFlow."""
        weights: dict[str, Shape] = {"kernel": (x.channels, channels, 2, 2), "bias": (channels,)}
        return self._layer("deconv", (channels, *(2 * s for s in x.shape[1:])), [x], weights)

    def dense(self, x: Layer, units: int, *, spread: float = 0, prior: float = 0) -> Layer:
        """A dense layer. Its bias centres the outputs on the photos, so they depend on the input.

        With `spread`, they vary by that much, around values that themselves scatter by `prior`.
        """
        if len(x.shape) != 1:
            raise ValueError(f"dense takes a vector, and {x.name} is {x.shape}")
        weights: dict[str, Shape] = {"kernel": (units, x.channels), "bias": (units,)}
        return self._layer(
            "dense",
            (units,),
            [x],
            weights,
            **without_defaults(spread=spread, prior=prior, steady=self.steady),
        )

    def batch_norm(self, x: Layer, gamma: float = 1.0, level: float = 0) -> Layer:
        """Batch normalisation, with deviation `gamma` and mean `level` on the photos, roughly."""
        weights: Any = dict.fromkeys(("scale", "offset", "mean", "variance"), (x.channels,))
        settings = {
            "gamma": gamma,
            "epsilon": 1e-5,
            **without_defaults(level=level, steady=self.steady),
        }
        return self._layer("batch_norm", x.shape, [x], weights, **settings)

    def relu(self, x: Layer) -> Layer:
        return self._layer("relu", x.shape, [x])

    def clip(self, x: Layer, low: float, high: float) -> Layer:
        return self._layer("clip", x.shape, [x], low=float(low), high=float(high))

    def sigmoid(self, x: Layer) -> Layer:
        return self._layer("sigmoid", x.shape, [x])

    def exp(self, x: Layer) -> Layer:
        return self._layer("exp", x.shape, [x])

    def softmax(self, x: Layer, axis: int = -1) -> Layer:
        return self._layer("softmax", x.shape, [x], axis=axis % len(x.shape))

    def l2_normalise(self, x: Layer, axis: int = 0) -> Layer:
        return self._layer("l2_normalise", x.shape, [x], axis=axis % len(x.shape))

    def add(self, x: Layer, y: Layer) -> Layer:
        return self._pairwise("add", x, y)

    def subtract(self, x: Layer, y: Layer) -> Layer:
        return self._pairwise("subtract", x, y)

    def multiply(self, x: Layer, y: Layer) -> Layer:
        return self._pairwise("multiply", x, y)

    def affine(self, x: Layer, times: Any = None, plus: Any = None) -> Layer:
        """`x * times + plus`, with constants that broadcast to it, such as a grid or anchors."""
        layer = self._layer("affine", x.shape, [x])
        for role, values in (("times", times), ("plus", plus)):
            if values is not None:
                layer.constants[role] = np.array(values, np.float32, order="C", ndmin=len(x.shape))
                np.broadcast_to(layer.constants[role], x.shape)
        if not layer.constants:
            raise ValueError("affine needs times or plus")
        return layer

    def matmul(self, x: Layer, y: Layer) -> Layer:
        if len(x.shape) != 2 or y.shape[:-1] != x.shape[1:]:
            raise ValueError(f"cannot multiply {x.name} {x.shape} by {y.name} {y.shape}")
        return self._layer("matmul", (x.shape[0], y.shape[1]), [x, y])

    def max_pool(self, x: Layer, kernel: int, stride: int, *, pad: int | None = None) -> Layer:
        return self._window("max_pool", x, x.channels, kernel, stride, pad)

    def average_pool(self, x: Layer, kernel: int, stride: int) -> Layer:
        """Average pooling. It pads only at stride 1, and the padding is not averaged."""
        return self._window(
            "average_pool", x, x.channels, kernel, stride, 0 if stride > 1 else None
        )

    def global_average_pool(self, x: Layer) -> Layer:
        return self._layer("global_average_pool", (x.channels,), [x])

    def reduce_max(self, x: Layer) -> Layer:
        """The maximum over the last axis. Like `reduce_sum` and `top_k`, it takes no map."""
        return self._layer("reduce_max", _rows(x), [x])

    def reduce_sum(self, x: Layer) -> Layer:
        return self._layer("reduce_sum", _rows(x), [x])

    def top_k(self, x: Layer, count: int) -> Layer:
        """The indices of the largest values."""
        return self._layer("top_k", (*_rows(x), count), [x])

    def argmax(self, x: Layer) -> Layer:
        """The index of the largest channel."""
        return self._layer("argmax", x.shape[1:], [x])

    def resize(self, x: Layer, size: int, *, linear: bool = False) -> Layer:
        """Resize by nearest neighbour (whole factors only), or linearly with aligned corners."""
        if not linear and any(size % side for side in x.shape[1:]):
            raise ValueError(f"{size} is no multiple of the sides of {x.name} {x.shape}")
        return self._layer("resize", (x.channels, size, size), [x], linear=linear)

    def pixel_shuffle(self, x: Layer, factor: int) -> Layer:
        shape = (x.channels // factor**2, *(side * factor for side in x.shape[1:]))
        return self._layer("pixel_shuffle", shape, [x], factor=factor)

    def concat(self, *parts: Layer, axis: int = 0) -> Layer:
        axis %= len(parts[0].shape)
        if len({_with(part.shape, axis, 0) for part in parts}) > 1:
            raise ValueError(f"cannot join the shapes {[part.shape for part in parts]}")
        shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self._layer("concat", shape, list(parts), axis=axis)

    def slice(self, x: Layer, start: int, stop: int, axis: int = 0) -> Layer:
        axis %= len(x.shape)
        if not 0 <= start < stop <= x.shape[axis]:
            raise ValueError(f"{x.name} {x.shape} has no {start}:{stop} along axis {axis}")
        return self._layer("slice", _with(x.shape, axis, stop - start), [x], axis=axis, start=start)

    def reshape(self, x: Layer, *shape: int) -> Layer:
        """Reshape `x`. One dimension may be -1."""
        return self._layer("reshape", np.broadcast_to(0, x.shape).reshape(shape).shape, [x])

    def transpose(self, x: Layer, *order: int) -> Layer:
        shape = np.broadcast_to(0, x.shape).transpose(order).shape
        return self._layer("transpose", shape, [x], order=list(order))

    def select_boxes(self, boxes: Layer, scores: Layer, count: int, overlap: float) -> Layer:
        """The `count` best boxes, given by their corners, after non-maximum suppression.

        From here on each box is a row of the batch. ONNX only, as is `roi_align`.
        """
        settings: dict[str, Any] = {"overlap": overlap, "among": min(6000, boxes.shape[0])}
        return self._layer("select_boxes", (4,), [boxes, scores], regions=count, **settings)

    def roi_align(self, maps: Sequence[Layer], boxes: Layer, size: int, stride: int) -> Layer:
        """RoIAlign on a pyramid whose first map has `stride`. A box's size selects its map."""
        shape = (maps[0].channels, size, size)
        return self._layer("roi_align", shape, [boxes, *maps], stride=stride)

    def per_picture(self, x: Layer, *shape: int) -> Layer:
        """Gather the rows of each picture's boxes into one, of this shape."""
        shape = np.broadcast_to(0, (x.regions, *x.shape)).reshape(shape).shape
        return self._layer("reshape", shape, [x], regions=1)

    def _pairwise(self, kind: str, x: Layer, y: Layer) -> Layer:
        fit = len(x.shape) == len(y.shape) and x.regions == y.regions
        if not fit or any(
            a != b and 1 not in (a, b) for a, b in zip(x.shape, y.shape, strict=True)
        ):
            raise ValueError(f"cannot {kind} {x.name} {x.shape} and {y.name} {y.shape}")
        return self._layer(kind, np.broadcast_shapes(x.shape, y.shape), [x, y])

    def _window(
        self,
        kind: str,
        x: Layer,
        channels: int,
        kernel: Sides,
        stride: int,
        pad: int | None,
        dilation: int = 1,
        weights: dict[str, Shape] | None = None,
        more: dict[str, Any] | None = None,
    ) -> Layer:
        reach = [dilation * (side - 1) for side in _pair(kernel)]
        pads = [each // 2 if pad is None else pad for each in reach]
        sides = [
            (s + 2 * p - r - 1) // stride + 1
            for s, p, r in zip(x.shape[1:], pads, reach, strict=False)
        ]
        if len(x.shape) != 3 or min(sides) < 1:
            raise ValueError(f"a {kind} of size {kernel} does not fit {x.name} {x.shape}")
        settings = {
            "kernel": kernel if isinstance(kernel, int) else list(kernel),
            "stride": stride,
            "pad": pads[0] if isinstance(kernel, int) else pads,
            **({"dilation": dilation} if dilation > 1 else {}),
            **(more or {}),
            **without_defaults(steady=self.steady and bool(weights)),
        }
        return self._layer(kind, (channels, *sides), [x], weights, **settings)


def _pair(sides: Sides) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


def _with(shape: Shape, axis: int, side: int) -> Shape:
    return (*shape[:axis], side, *shape[axis + 1 :])


def _rows(x: Layer) -> Shape:
    if len(x.shape) > 2:
        raise ValueError(f"{x.name} {x.shape} has more than two axes")
    return x.shape[:-1]
