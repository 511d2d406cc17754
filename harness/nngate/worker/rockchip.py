"""Code shared by the adapters for RKNN's simulator and its runtime on a board."""

from __future__ import annotations

from typing import Any, Mapping

from nngate.worker.adapter import Job
from nngate.worker.values import Value, type_name


def inferred(runtime: Any, inputs: Mapping[str, Value], job: Job) -> list[Any] | None:
    # By default RKNN takes every 4-D input as NHWC, and silently gets 1×3×3×3 wrong.
    layout = "nchw" if job.format in ("onnx", "rknn") else "nhwc"
    outputs = runtime.inference(list(inputs.values()), data_format=[layout] * len(inputs))
    if outputs is None:
        return None
    declared = [_as_declared(output, port.dtype) for output, port in zip(outputs, job.outputs)]
    return declared + list(outputs[len(declared) :])


def _as_declared(output: Any, dtype: str) -> Any:
    """Cast an output to its declared float type, because RKNN returns every float as float32."""
    floats = dtype in ("float16", "float64") and type_name(output) == "float32"
    return output.astype(dtype) if floats else output
