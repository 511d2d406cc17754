"""Excerpts of outputs too large for a golden: sampled values, and a sum per channel."""

from collections.abc import Mapping

import numpy as np

from nngate.cases.network.layer import Array

_LARGEST_WHOLE = 4096
_SAMPLES = 512


def of(outputs: Mapping[str, Array]) -> dict[str, Array]:
    kept = {}
    for name, values in outputs.items():
        if values.size <= _LARGEST_WHOLE:
            kept[name] = values
            continue
        places = np.random.RandomState(0).randint(0, values.size, _SAMPLES)
        channels = 1 if values.ndim == 4 else 1 + int(np.argmin(values.shape[1:]))
        others = tuple(axis for axis in range(values.ndim) if axis != channels)
        kept[f"{name}:samples"] = values.ravel()[places]
        kept[f"{name}:sums"] = values.sum(others, np.float64)
    return kept
