"""A stand-in toolchain for quantised ONNX graphs, with one fault or way of rounding at a time.

It sums integers exactly and leaves float operators to onnxruntime, one by one, so its results do
not depend on VNNI. Integer operators that graph.py does not name run as onnxruntime has
them, and get no fault.
"""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from nngate.worker.adapter import Toolchain, Unavailable
from nngate.worker.values import Narrow

sys.path.insert(0, str(Path(__file__).parents[1]))
from faulty_kernels import (
    others,  # noqa: F401 (It registers its faults.)
    switch,
)
from faulty_kernels.graph import evaluate
from faulty_kernels.products import KERNELS
from faulty_kernels.roundings import ROUNDINGS

FACTS = {"formats": ["onnx"], "precisions": ["fp32", "int8"], "preload": True}
VARIANTS = {**KERNELS, **ROUNDINGS}


def _parts(result):
    return result if isinstance(result, list) else [result]


def _changed(name, layer):
    """The layer's result with a fault or a rounding. None if that does not apply."""
    result = VARIANTS[name](layer)
    if result is None:
        return None
    for got, sound in zip(_parts(result), _parts(layer.result), strict=True):
        if (got.shape, got.dtype) != (sound.shape, sound.dtype):
            raise ValueError(f"{name} changed the shape or the type of {layer.op}")
    return result


def _surveyed(layer):
    sound = layer.result
    for name in VARIANTS:
        try:
            result = _changed(name, layer)
        except Exception as error:
            switch.note(name, repr(error))
            continue
        if result is not None and any(
            a.tobytes() != b.tobytes() for a, b in zip(_parts(result), _parts(sound), strict=True)
        ):
            switch.note(name)
    return sound


def kernel_named(name):
    def kernel(layer):
        result = _changed(name, layer)
        return layer.result if result is None else result

    return kernel if name else _surveyed


def _array(value):
    return value.codes.view(getattr(ml_dtypes, value.dtype)) if isinstance(value, Narrow) else value


class Adapter(Toolchain):
    def describe(self):
        return {"version": onnxruntime.__version__}

    def load(self, artifact, job):
        return onnx.load(artifact), kernel_named(switch.chosen())

    def run(self, loaded, inputs, job):
        model, kernel = loaded
        feeds = {p.tensor: _array(x) for p, x in zip(job.inputs, inputs.values(), strict=True)}
        try:
            with np.errstate(all="ignore"):
                outputs = evaluate(model, feeds, kernel)
        except Exception as error:  # It must not count as a catch.
            raise Unavailable(f"the stand-in cannot compute it: {error!r}") from error
        return [outputs[port.tensor] for port in job.outputs]
