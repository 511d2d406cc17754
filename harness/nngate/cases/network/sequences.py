"""The builder's layers for sequences. Their tensors have a row for each token, or each frame."""

from collections.abc import Sequence
from typing import Any

from nngate.cases.network.builder import Builder, without_defaults
from nngate.cases.network.layer import Layer, Shape


class SequenceLayers(Builder):
    def tokens(self, name: str, length: int, vocabulary: int, text: Sequence[int] = ()) -> Layer:
        """An input of seeded token ids. The first item may be a `text`, padded with zeros."""
        if len(text) > length or not all(0 <= each < vocabulary for each in text):
            raise ValueError(f"the text of {name} is too long, or has an id outside the vocabulary")
        settings = {"vocabulary": vocabulary, **without_defaults(text=list(text))}
        return self._input(name, "tokens", (length,), integers=True, **settings)

    def mask(self, name: str, length: int, kept: int) -> Layer:
        """An input that is 1 for the first `kept` tokens, and 0 for padding. Later items differ."""
        if not 0 < kept <= length:
            raise ValueError(f"{name} cannot keep {kept} of {length} tokens")
        return self._input(name, "mask", (length,), integers=True, kept=kept)

    def positions(self, name: str, length: int, start: int = 0) -> Layer:
        """An input that numbers the tokens, and counts on from step to step."""
        return self._input(name, "positions", (length,), integers=True, start=start)

    def features(self, name: str, frames: int, width: int) -> Layer:
        """An input of seeded floats, such as a spectrogram."""
        return self._input(name, "features", (frames, width))

    def state(self, name: str, rows: int, width: int) -> Layer:
        """An input that an output `feeds`. At the first step it is seeded."""
        return self._input(name, "state", (rows, width), steps=self.steps)

    def embedding(self, ids: Layer, width: int) -> Layer:
        if "vocabulary" not in ids.settings:
            raise ValueError(f"an embedding takes tokens, and {ids.name} holds none")
        weights: dict[str, Shape] = {"table": (ids.settings["vocabulary"], width)}
        return self._layer("embedding", (ids.shape[0], width), [ids], weights)

    def token_scores(self, x: Layer, embedding: Layer) -> Layer:
        """Each row's product with each entry of an embedding's table, which it shares."""
        vocabulary, width = embedding.weights.get("table", (0, 0))
        if _width(x) != width:
            raise ValueError(f"{embedding.name} is no embedding for {x.name} {x.shape}")
        return self._layer("token_scores", (x.shape[0], vocabulary), [x], shares=embedding.name)

    def learned_positions(self, x: Layer, limit: int) -> Layer:
        """Add the first rows of a table that has one for each of `limit` positions."""
        if limit < x.shape[0]:
            raise ValueError(f"{x.name} {x.shape} has more than {limit} positions")
        return self._layer("learned_positions", x.shape, [x], {"table": (limit, _width(x))})

    def class_token(self, x: Layer) -> Layer:
        """Put a learned row before the others."""
        shape = (x.shape[0] + 1, _width(x))
        return self._layer("class_token", shape, [x], {"table": (1, _width(x))})

    def linear(self, x: Layer, units: int, *, bias: bool = True) -> Layer:
        weights: dict[str, Shape] = {"kernel": (units, _width(x))}
        weights |= {"bias": (units,)} if bias else {}
        return self._layer("linear", (x.shape[0], units), [x], weights)

    def conv1d(
        self, x: Layer, channels: int, kernel: int, stride: int = 1, *, pad: int | None = None
    ) -> Layer:
        """A convolution along the rows, with a bias. By default, it pads by half its kernel."""
        pad = kernel // 2 if pad is None else pad
        weights: dict[str, Shape] = {"kernel": (channels, _width(x), kernel), "bias": (channels,)}
        if (frames := (x.shape[0] + 2 * pad - kernel) // stride + 1) < 1:
            raise ValueError(f"a conv1d of size {kernel} does not fit {x.name} {x.shape}")
        return self._layer("conv1d", (frames, channels), [x], weights, stride=stride, pad=pad)

    def layer_norm(self, x: Layer, epsilon: float = 1e-5) -> Layer:
        weights: Any = dict.fromkeys(("scale", "offset"), (_width(x),))
        return self._layer("layer_norm", x.shape, [x], weights, epsilon=epsilon)

    def rms_norm(self, x: Layer, epsilon: float = 1e-6) -> Layer:
        return self._layer("rms_norm", x.shape, [x], {"scale": (_width(x),)}, epsilon=epsilon)

    def gelu(self, x: Layer, *, approximate: bool = False) -> Layer:
        """GELU by the error function or, if `approximate`, by tanh."""
        return self._layer("gelu", x.shape, [x], approximate=approximate)

    def silu(self, x: Layer) -> Layer:
        return self._layer("silu", x.shape, [x])

    def tanh(self, x: Layer) -> Layer:
        return self._layer("tanh", x.shape, [x])

    def rotary(self, x: Layer, positions: Layer, head_size: int) -> Layer:
        """Rotary positions, which turn the first half of each head against the second."""
        if _width(x) % head_size or head_size % 2 or positions.shape != x.shape[:1]:
            raise ValueError(f"{x.name} {x.shape} has no such heads, or not these positions")
        return self._layer("rotary", x.shape, [x, positions], head_size=head_size)

    def attention(
        self,
        queries: Layer,
        keys: Layer,
        values: Layer,
        heads: int,
        *,
        mask: Layer | None = None,
        causal: bool = False,
    ) -> Layer:
        """Scaled dot-product attention. With narrower keys, a group of heads shares each key.

        If `causal`, the last query sees every key, and each query before it sees one fewer.
        """
        size, rest = divmod(_width(queries), heads)
        fits = keys.shape == values.shape and not rest and size and not _width(keys) % size
        if not fits or heads % (_width(keys) // size) or (mask and mask.shape != keys.shape[:1]):
            raise ValueError(f"{heads} heads do not fit {queries.shape}, {keys.shape} and the mask")
        operands = [queries, keys, values, *filter(None, [mask])]
        return self._layer("attention", queries.shape, operands, head_size=size, causal=causal)

    def gru(self, x: Layer, state: Layer) -> Layer:
        """A GRU's state after each row. `state` has one row. Gates are in PyTorch's order."""
        units = _width(state)
        if state.shape[0] != 1:
            raise ValueError(f"the state of a GRU is one row, and {state.name} is {state.shape}")
        weights: dict[str, Shape] = {
            "kernel": (3 * units, _width(x)),
            "state_kernel": (3 * units, units),
            "bias": (3 * units,),
            "state_bias": (3 * units,),
        }
        return self._layer("gru", (x.shape[0], units), [x, state], weights)

    def _input(self, name: str, holds: str, shape: Shape, **settings: Any) -> Layer:
        settings = {"holds": holds, **settings}
        return self._append(Layer(name, "input", shape, (), settings, port="input"))


def _width(x: Layer) -> int:
    if len(x.shape) != 2:
        raise ValueError(f"{x.name} {x.shape} is not a row for each token")
    return x.shape[1]
