"""Sets the values that were expected beside those that a toolchain gave."""

from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases import tensorfile
from nngate.errors import UsageError
from nngate.judge.numbers import as_numbers
from nngate.worker.values import Narrow, type_name

_SHOWN, _OUTPUTS = 5, 4
_LARGEST = 64 << 20  # Bytes.


def rows(expected_file: Path, actual_file: Path) -> list[tuple[str, str, str]]:
    """Where, what was expected, and what came: for the largest differences of each output."""
    try:
        if actual_file.stat().st_size > _LARGEST:
            return []
        expected, actual = (tensorfile.read(file)[0] for file in (expected_file, actual_file))
    except (OSError, UsageError):
        return []
    differing = filter(None, (_rows(name, x, actual.get(name)) for name, x in expected.items()))
    return [row for each in list(differing)[:_OUTPUTS] for row in each]


def _rows(name: str, expected: Any, actual: Any) -> list[tuple[str, str, str]]:
    if _form(expected) != _form(actual):
        return [(name, _form(expected), _form(actual))]
    if expected is None:
        return []
    if isinstance(expected, list):
        items = enumerate(zip(expected, actual, strict=True))
        return [row for n, pair in items for row in _rows(f"{name}[{n}]", *pair)][:_SHOWN]
    if isinstance(expected, Narrow):
        expected, actual = as_numbers(expected), as_numbers(actual)
    differs = (expected != actual) & ((expected == expected) | (actual == actual))
    error = differs.astype(float)
    if expected.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            gap = np.abs(actual.astype(float) - expected.astype(float))
        error = np.where(differs, np.nan_to_num(gap, nan=np.inf) + np.finfo(float).tiny, 0)
    worst = np.argsort(-error, axis=None, kind="stable")[: min(_SHOWN, int(differs.sum()))]
    places = (tuple(map(int, np.unravel_index(n, expected.shape))) for n in worst)
    return [(f"{name}{list(at) or ''}", str(expected[at]), str(actual[at])) for at in places]


def _form(value: Any) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "nothing" if value is None else f"{type_name(value)} {list(value.shape)}"
