"""Code shared by the adapters for RKNN's simulator and its runtime on a board."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from nngate.worker.adapter import Job
from nngate.worker.values import type_name


def as_declared(outputs: Sequence[Any], job: Job, *, integers: bool = False) -> list[Any]:
    """Cast outputs back to their declared types, since RKNN returns every float as float32.

    On a board it does that to `integers` and booleans too. They are cast only if no value changes.
    """

    def cast(output: Any, dtype: str) -> Any:
        if type_name(output) != "float32" or dtype not in np.sctypeDict:
            return output
        with np.errstate(invalid="ignore"):
            back = output.astype(dtype)
        is_exact = integers and np.array_equal(back, output)
        return back if back.dtype.kind == "f" or is_exact else output

    declared = [cast(output, port.dtype) for output, port in zip(outputs, job.outputs)]
    return declared + list(outputs[len(declared) :])
