"""A small map of where an output's errors are, so that one page can hold hundreds."""

from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases import tensorfile
from nngate.cases.built import show_shape
from nngate.errors import UsageError, one_line
from nngate.formats.registry import FORMATS
from nngate.results import Result

_SIDE, _STRIP = 48, 96
_LARGEST = 32 << 20  # Bytes. Drawing takes ten times as much memory.


def of(result: Result, evidence: Path) -> dict[str, Any] | None:
    """An error map of two axes, and a strip per other axis. A digit is the worst error, in 9ths."""
    wrong = next((each.output for each in result.signature.outputs if not each.got), None)
    if wrong is None:
        return None
    for file in sorted(evidence.glob("actual*.npz"), key=lambda path: len(path.name))[:8]:
        if file.stat().st_size > _LARGEST:
            return None
        try:
            actual, expected = (
                tensorfile.read(path)[0]
                for path in (file, file.with_name(file.name.replace("actual", "expected")))
            )
        except UsageError:
            return None
        # The name may be followed by an item of the batch, or by a sample.
        names = [n for n in expected if wrong == n or wrong.startswith((f"{n}[", f"{n} for "))]
        error = _error(expected[names[0]], actual.get(names[0])) if names else None
        # Of several samples, the one that is meant holds the worst error.
        worst = next(each.worst for each in result.signature.outputs if each.output == wrong)
        if error is not None and error.max() > 0.99 * worst:
            return _drawn(names[0], error, _is_channels_last(result))
    return None


def _is_channels_last(result: Result) -> bool:
    """Whether the outputs are NHWC. False for a compiled model, whose layout is unknown."""
    formats = (f for f in FORMATS.values() if f.channels_last and not f.is_compiled)
    return result.framework.partition("==")[0] in {format.reader for format in formats}


def _error(expected: Any, actual: Any) -> Any:
    arrays = all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in (expected, actual))
    if not arrays or expected.shape != actual.shape or not expected.size:
        return None
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(actual.astype(float) - expected), nan=np.inf, posinf=np.inf)
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    return np.where(same, 0, error)


def _drawn(name: str, error: Any, channels_last: bool) -> dict[str, Any]:
    shape, peak = error.shape, float(error[np.isfinite(error)].max(initial=0))
    error = error.reshape((1,) * (2 - error.ndim) + shape)
    last = error.ndim - 1 - (channels_last and error.ndim == 4)

    def digits(axes: tuple[int, ...], most: int) -> list[str]:
        cells = np.atleast_2d(error.max(tuple(set(range(error.ndim)) - set(axes))))
        for axis, size in enumerate(cells.shape):
            starts = np.arange(min(size, most)) * size // min(size, most)
            cells = np.maximum.reduceat(cells, starts, axis)
        # Rounding noise, far below the worst, is left blank.
        levels = np.ceil(np.minimum(cells, peak) / (peak or 1) * 9 - 0.01).astype(int).astype(str)
        return list(map("".join, np.where(np.isinf(cells), "n", levels)))

    shift = error.ndim - len(shape)
    others = [n for n in range(error.ndim) if n not in (last - 1, last) and error.shape[n] > 1]
    return {
        "title": f"{one_line(name, 80)} {show_shape(shape)}: the largest error is {peak:.3g}",
        "maps": [
            [
                f"axis {last - 1} down, axis {last} across" if not shift else "along its values",
                digits((last - 1, last), _SIDE),
            ],
            *([f"along axis {n}", digits((n,), _STRIP)] for n in others),
        ],
    }
