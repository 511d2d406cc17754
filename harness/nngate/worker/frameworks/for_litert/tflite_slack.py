"""How far TFLite's own fixed-point kernels may be from the real result, before they round.

Most operators have no such error. docs/tolerances.md derives each figure.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import numpy as np

from nngate.worker.arithmetic.codes import limits
from nngate.worker.values import Array


@dataclass(frozen=True)
class Kernel:
    """An operator whose first input and output each have one scale."""

    compute: Callable[[Array], Array]
    step_in: float
    step_out: float
    zero_out: int
    dtype: str


def _short_multiplier(kernel: Kernel, x: Array) -> Any:
    """XNNPACK has 8 bits after the point. The other kernels round twice."""
    return np.maximum(np.abs(x) / kernel.step_in / 512 * (kernel.dtype[-1] == "8"), 1 / 4)


def _table(kernel: Kernel, x: Array) -> Any:
    """A table of 513 rounded entries, with straight lines between them."""
    low, high = (end - kernel.zero_out for end in limits(kernel.dtype))
    before, at, after = (
        np.clip(
            np.nan_to_num(kernel.compute(x + n * 128 * kernel.step_in)) / kernel.step_out, low, high
        )
        for n in (-1, 0, 1)
    )
    return np.abs(before - 2 * at + after) / 4 + 1 / 2


def _softmax(kernel: Kernel, x: Array) -> Any:
    """Two such tables, and a sum of rounded terms."""
    return 1 + kernel.compute(x) / kernel.step_out * (2.0**-13 + x.shape[-1] * 2.0**-16)


def _blend(kernel: Kernel, x: Array) -> Any:
    """Shares of 10 bits, along each of two axes."""
    return np.ptp(x) / kernel.step_out * 2.0**-10


_ALWAYS = {
    "LEAKY_RELU": _short_multiplier,
    "QUANTIZE": _short_multiplier,
    "RESIZE_BILINEAR": _blend,
}
_IN_INT16: dict[str, Callable[[Kernel, Array], Any]] = {
    **dict.fromkeys(("EXP", "LOG", "RSQRT", "GELU"), _table),
    **dict.fromkeys(("TANH", "LOGISTIC"), lambda kernel, x: 3.0),
    "SOFTMAX": _softmax,
}


def slack_of(op: str, dtype: str) -> Callable[[Kernel, Array], Any] | None:
    """The function that gives the error in steps, from the operator's real input."""
    return _ALWAYS.get(op) or (_IN_INT16.get(op) if dtype == "int16" else None)
