"""How far a float may lie from its golden. docs/tolerances.md gives the measurements."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nngate.config.tolerance import Tolerance

_LARGEST_SCALE = 1000.0


@dataclass(frozen=True)
class Bounds:
    """Allows `atol + rtol·|expected|`. Unless given, `atol` is `floor` × the output's scale."""

    rtol: float
    floor: float
    atol: float | None = None
    reason: str | None = None

    def absolute(self, expected: NDArray[Any]) -> float:
        return self.floor * scale(expected) if self.atol is None else self.atol


# From the most exact to the least.
TABLE = {
    "fp32": Bounds(rtol=1e-4, floor=1e-4),
    "fp16": Bounds(rtol=1e-2, floor=2e-2),
    "bf16": Bounds(rtol=4e-2, floor=8e-2),
    "int8": Bounds(rtol=1e-1, floor=1e-1),
}
_ROW_OF_TYPE = {"float16": "fp16", "bfloat16": "bf16"}


def bounds_for(precision: str, types: Iterable[str], overrides: Iterable[Tolerance] = ()) -> Bounds:
    """The coarser row of the run's precision and the model's types; the last override wins."""
    rows = [precision, *(_ROW_OF_TYPE[name] for name in types if name in _ROW_OF_TYPE)]
    bounds = TABLE[max(rows, key=list(TABLE).index)]
    for override in overrides:
        given = {"rtol": override.rtol, "atol": override.atol}
        bounds = replace(
            bounds, reason=override.reason, **{k: v for k, v in given.items() if v is not None}
        )
    return bounds


def scale(expected: NDArray[Any]) -> float:
    """The size of an output's values, which sets the error allowed to those near zero.

    A fixed allowance would pass anything where all values are tiny, and fail honest rounding
    where all are large. The median of distinct magnitudes is not moved by a mask of -1e9.
    """
    sizes = np.abs(expected[np.isfinite(expected)])
    peak = float(sizes.max(initial=0))
    if peak <= 1:
        return peak or 1e-2
    distinct = np.unique(sizes[sizes > 0])
    return float(np.clip(distinct[(distinct.size - 1) // 2], 1, _LARGEST_SCALE))
