"""Replaces private weights with random ones."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np


def disguised(weights: Any, seed: str, quantised: bool = False) -> Any:
    """Return random weights with the same mean, spread and sign.

    Scalars, shapes and indices are returned unchanged.
    """
    kind = weights.dtype
    learnt = "float" in kind.name or (kind.kind in "iu" and (quantised or kind.itemsize == 1))
    if not learnt or weights.size < 2:
        return weights
    values = weights.astype(np.float64)
    finite = values[np.isfinite(values)]
    if not finite.size:
        return weights
    random = np.random.RandomState(zlib.crc32(seed.encode()))
    drawn = random.normal(finite.mean(), finite.std(), weights.shape)
    if finite.min() >= 0:  # For example, a variance.
        drawn = np.abs(drawn)
    if kind.kind in "iu":
        drawn = np.clip(np.round(drawn), np.iinfo(kind).min, np.iinfo(kind).max)
    return np.where(np.isfinite(values), drawn, values).astype(kind)
