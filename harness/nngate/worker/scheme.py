"""How a toolchain quantises a float model, in terms that all vendors share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence


@dataclass(frozen=True)
class Scheme:
    """The control run of an int8 test quantises the model in this way."""

    # "asymmetric", "symmetric", or "symmetric-or-unsigned" if a tensor that is never negative
    # gets all the codes.
    activations: str = "asymmetric"
    activation_bits: int = 8
    weight_bits: int = 8  # 7 with a reduced range.
    per_channel: bool = True  # Whether weights have a scale for each output channel.
    # An activation's range: "minmax" over all samples, the "mean" of each sample's own ends, or
    # a "percentile" of its values.
    calibration: str = "minmax"
    percentile: float = 99.999
    # Whether only the inputs of convolutions and matrix products are quantised.
    only_products: bool = False
    float_nodes: Sequence[str] = ()  # Regular expressions for whole names of nodes or outputs.
    float_ops: Sequence[str] = ()  # Operators that stay in float, by the model's own names.
    # Whether the toolchain may lose more than this scheme does, for a reason that it cannot state.
    approximate: bool = False
    # For the first convolution after each input, where that differs from `weight_bits`.
    first_weight_bits: int | None = None
    # SmoothQuant's alpha for matrix products: the share of the channels' spread that moves from
    # the activations into the weights. With 0 there is no smoothing.
    smoothing: float = 0.0
