"""ncnn's runtime. pnnx runs before it, in a worker of its own."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence

import ncnn
import numpy as np

from nngate.worker import cpu
from nngate.worker.adapter import Findings, Job, Port, Toolchain, Unavailable, Unsupported
from nngate.worker.values import Value, type_name

FACTS = {
    "package": "ncnn",
    "default_version": "1.0.20261020",
    "formats": ["torchscript", "onnx", "ncnn"],
    "converters": {"torchscript": "pnnx", "onnx": "pnnx"},
    "precisions": ["fp32", "fp16"],
    "preload": True,
    "device": "CPU",
    "no_deps": True,  # Only its model zoo needs them.
    # A newer pnnx writes layers and settings that an older runtime ignores.
    "pins": [
        {"versions": "<1.0.20241226", "converter": "20240819", "install": ["numpy<2"]},
        {"versions": "<1.0.20250428", "converter": "20241223"},
        {"versions": "<1.0.20250916", "converter": "20250430"},
        {"versions": "<1.0.20260114", "converter": "20250912"},
        {"versions": "<1.0.20260526", "converter": "20260112"},
        {"versions": "<1.0.20261020", "converter": "20260526"},
    ],
    "options": {"threads": 0, "batch_axis": True},
    "unsupported": [r"layer (?P<op>\S+) not exists or registered"],
}

_HALVES = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")
_HAS_BATCHES = hasattr(ncnn.Mat, "batch")
_HIGHEST_RANK = 4


@dataclass(frozen=True)
class _Loaded:
    net: Any
    # In the order of the job's ports: each blob's name, and the batch axis that ncnn leaves out.
    inputs: Mapping[str, int | None]
    outputs: Mapping[str, int | None]


class Adapter(Toolchain):
    parallel = "shared"

    def describe(self) -> Mapping[str, str]:
        return {"version": ncnn.__version__}

    def load(self, artifact: Any, job: Job) -> Any:
        net = ncnn.Net()
        for name in _HALVES:  # They are on by default.
            setattr(net.opt, name, self.precision == "fp16")
        net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
        net.opt.num_threads = self.options["threads"] or net.opt.num_threads
        _check("load_param", net.load_param(artifact))
        _check("load_model", net.load_model(f"{os.path.splitext(artifact)[0]}.bin"))
        if not os.path.exists(f"{artifact}.json"):
            return self._as_the_data_has_it(net, job)
        with open(f"{artifact}.json", encoding="utf-8") as file:
            return _Loaded(net, **json.load(file))

    def _as_the_data_has_it(self, net: Any, job: Job) -> _Loaded:
        """A user's own .param does not tell of batch axes, so a first axis of 1 counts as one."""

        def axis(port: Port) -> int | None:
            shape = port.shape or ()
            return 0 if self.options["batch_axis"] and len(shape) > 1 and shape[0] == 1 else None

        fed = _named(job, job.inputs, net.input_names())
        inputs = dict(zip(fed, map(axis, job.inputs)))
        batched = 0 if 0 in inputs.values() else None
        blobs = [blob.name for blob in net.blobs()]
        wanted = [port.name for port in job.outputs]
        names = (
            wanted if set(wanted) <= set(blobs) else _named(job, job.outputs, net.output_names())
        )
        return _Loaded(net, inputs, dict.fromkeys(names, batched))

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        halves = self.precision == "fp16" and cpu.computes_in_fp16()
        return Findings(precisions=["fp16"] if halves else None)

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        blobs = self.prepare(loaded, inputs, job)()
        return list(map(_array, blobs, loaded.outputs.values(), job.outputs))

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        feeds = dict(zip(loaded.inputs, map(_mat, inputs.values(), loaded.inputs.values())))

        def infer() -> list[Any]:
            extractor, blobs = loaded.net.create_extractor(), []
            for name, mat in feeds.items():
                _check("input", extractor.input(name, mat))
            for name in loaded.outputs:
                code, blob = extractor.extract(name)
                _check("extract", code)
                blobs.append(blob.clone())  # Its memory is the extractor's.
            return blobs

        return infer


def _check(call: str, code: int) -> None:
    if code:
        raise RuntimeError(f"{call} returned {code}")


def _named(job: Job, ports: Sequence[Port], names: Sequence[str]) -> list[str]:
    slots = job.place(ports, [[name] for name in names])
    if None in slots:
        raise Unavailable(f"the model has {names}, and the data {[port.name for port in ports]}")
    return [names[n] for n in slots if n is not None]


def _mat(value: Any, axis: int | None) -> Any:
    """With its batch axis left in, a tensor would be read as one of a higher rank."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise Unsupported(f"ncnn has no inputs of {type_name(value)}", type_name(value))
    value = np.ascontiguousarray(value, np.float32 if value.dtype.kind == "f" else np.int32)
    if value.ndim - (axis is not None) > _HIGHEST_RANK:
        raise Unsupported(f"ncnn has {_HIGHEST_RANK} axes besides the batch", "rank")
    if axis is None:
        return ncnn.Mat(value).clone()
    if value.shape[axis] == 1:
        value = np.ascontiguousarray(value.squeeze(axis))
        return ncnn.Mat(value).clone()
    if not _HAS_BATCHES or value.ndim == 1:
        raise Unsupported("ncnn has no batch axis here, and the batch is more than 1", "batch")
    return ncnn.Mat(value, batch_index=axis).clone()


def _array(blob: Any, axis: int | None, port: Port) -> Any:
    if blob.empty():
        raise RuntimeError("extract returned 0, and an empty blob")
    if axis is not None and axis > blob.dims:
        axis = None
    if axis is not None and _HAS_BATCHES and blob.n > 1:
        values = np.array(blob.numpy(batch_index=axis))
    else:
        values = np.array(blob) if axis is None else np.expand_dims(np.array(blob), axis)
    # It has no tensor of rank 0, and its layers do not keep count of leading axes of 1.
    rank = values.ndim if port.shape is None else len(port.shape)
    while values.ndim > rank and values.shape[0] == 1:
        values = values[0]
    return values.reshape((1,) * (rank - values.ndim) + values.shape)
