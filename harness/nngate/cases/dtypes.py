"""NumPy's types by name, the narrow ones included."""

import re
from typing import Any

import numpy as np

from nngate.worker.values import NARROW_BITS


def numpy_type(name: str) -> Any:
    """The NumPy type of this name. None if it names no boolean, integer or float type."""
    if name in NARROW_BITS:
        import ml_dtypes  # Only now: 0.7.0 takes two seconds to import.

        return getattr(ml_dtypes, name)
    return np.dtype(name) if re.fullmatch(r"bool|(u?int|float)\d+", name) else None
