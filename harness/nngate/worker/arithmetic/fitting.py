"""Chooses the scale and the zero point of a tensor in a case of the `quant` suite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping

import numpy as np

from nngate.worker.arithmetic import codes
from nngate.worker.values import Array

QUANTISED = "quantised"  # The step of a case's program that quantises a tensor.


@dataclass(frozen=True)
class Fit:
    dtype: str
    scale: Array
    zero: Array
    axis: int = 0
    block: int = 0

    def codes_of(self, x: Array) -> Array:
        """The codes, in int64."""
        scale, zero = (
            codes.spread(p, x.shape, self.axis, self.block) for p in (self.scale, self.zero)
        )
        return np.asarray(np.clip(np.rint(x / scale) + zero, *codes.limits(self.dtype)), np.int64)

    def rounded(self, x: Array) -> Array:
        return codes.dequantise(self.codes_of(x), self.scale, self.zero, self.axis, self.block)


def fit(x: Array, asked: Mapping[str, Any], earlier: Mapping[str, Fit]) -> Fit:
    """`asked` has the arguments of `nngate.quantised`, and `earlier` the tensors that they name."""
    if "like" in asked:
        return earlier[asked["like"]["tensor"]]
    if "bias_of" in asked:
        data, weights = (earlier[each["tensor"]] for each in asked["bias_of"])
        scale = data.scale * weights.scale * np.float32(asked["stretch"])
        return Fit(asked["dtype"], scale, np.zeros(scale.shape, np.int64))
    axis, block = asked.get("axis"), asked.get("block", 0)
    least, most = codes.limits(asked["dtype"])
    low, high = (
        _ends(pick, x, axis, block) * asked["stretch"] for pick in (np.minimum, np.maximum)
    )
    zero = asked.get("zero")
    if zero is None:
        scale = _tidy(asked.get("scale", (high - low) / (most - least)))
        zero = np.clip(least - np.rint(low / scale), least, most)
    else:
        zero = 0 if zero == "absent" else zero
        reach = 2 ** (asked["bits"] - 1) - 1 if "bits" in asked else np.inf
        above, below = (min(room, reach) or np.inf for room in (most - zero, zero - least))
        below = min(below, above) if zero == 0 and least else below  # Symmetric.
        scale = _tidy(asked.get("scale", np.maximum(high / above, -low / below)))
    if "scale" in asked:
        scale = np.array(asked["scale"], np.float32)
    return Fit(asked["dtype"], scale, np.full(scale.shape, zero, np.int64), axis or 0, block)


def _ends(pick: Any, x: Array, axis: int | None, block: int) -> Array:
    """The lowest or the highest value for each scale. A range always takes in zero."""
    x = pick(np.where(np.isfinite(x), x, 0), 0)
    if block:
        return pick.reduceat(x, np.arange(0, x.shape[axis or 0], block), axis)
    others = None if axis is None else tuple(n for n in range(x.ndim) if n != axis % x.ndim)
    return pick.reduce(x, others)


def _tidy(scale: Any) -> Array:
    """Rounded up to three digits, so that the last bits of a CPU's arithmetic do not change it."""
    scale = np.where(np.asarray(scale) > 0, scale, 1.0)
    unit = 10 ** (np.floor(np.log10(scale)) - 2)
    return np.asarray(np.ceil(scale / unit - 1e-3) * unit, np.float32)
