"""MNN, through its native modules. `MNN.tools` and its commands install packages and call home."""

from __future__ import annotations

import importlib
import os
import re
from dataclasses import replace
from typing import Any, Callable, Mapping, Sequence

import MNN
import numpy as np
from MNN import expr

from nngate.worker import cpu
from nngate.worker.adapter import Findings, Job, Port, Toolchain, Unavailable, Unsupported, place
from nngate.worker.names import without_zero
from nngate.worker.values import Value, type_name

FACTS = {
    "package": "MNN",
    "default_version": "3.6.1",
    "formats": ["onnx", "pb", "tflite", "mnn"],
    "precisions": ["fp32", "fp16"],
    "preload": True,
    "device": "CPU",
    "options": {"threads": 1, "arguments": []},
    "unsupported": [
        r"These Op Not Support: *(?:\w+::)?(?P<op>\w+)",
        r"NOT_SUPPORTED_OP\W+(?P<op>\w+)",
        r"Don't support type \[(?P<op>\w+)\]",
        r"(?i)(?:don't|not|doesn't|can't) support|unsupported",
    ],
}

_SOURCES = {"onnx": "ONNX", "pb": "TF", "tflite": "TFLITE"}
# By default it puts a formula with tanh in the place of an exact GELU.
_FLAGS = {"fp32": ["--useGeluApproximation=0"], "fp16": ["--fp16"]}
# It has four types. Its converter turns these into the nearest of them.
_CARRIED_AS = {
    "float32": "float32",
    "float16": "float32",
    "int32": "int32",
    "int64": "int32",
    "bool": "int32",
    "uint8": "uint8",
    "int8": "int8",
}
_TYPES = {expr.float: "float32", expr.int: "int32", expr.uint8: "uint8", expr.int8: "int8"}


class Adapter(Toolchain):
    parallel = "own"

    def describe(self) -> Mapping[str, str]:
        return {"version": MNN.version()}

    def convert(self, job: Job) -> Any:
        if job.format not in _SOURCES:
            return job.model
        for port in (*job.inputs, *job.outputs):
            if port.dtype not in _CARRIED_AS:
                raise Unsupported(f"it has no tensors of {port.dtype}", port.dtype)
        path = job.artifact(".mnn")
        files = ["-f", _SOURCES[job.format], "--modelFile", job.model, "--MNNModel", path]
        flags = [*_FLAGS[self.precision], *map(str, self.options["arguments"])]
        _converter().mnnconvert(["mnnconvert", *files, *flags])
        if not os.path.exists(path):  # It returns True in any case.
            raise RuntimeError("mnnconvert wrote no model")
        return path

    def load(self, artifact: Any, job: Job) -> Any:
        # Inner tensors can be outputs only if they are named. A .mnn file's own need no names.
        self._outputs = _behind_identities(job) if job.format == "pb" else job.outputs
        # The converter renames a node that it fuses, so a graph's only output is not named.
        named = job.format == "onnx" or (job.format == "pb" and len(job.outputs) > 1)
        names = [port.tensor for port in self._outputs] * named
        mode = expr.PrecisionMode.Low if self.precision == "fp16" else expr.PrecisionMode.High
        module = MNN.nn.load_module_from_file(
            artifact,
            [],
            list(dict.fromkeys(names)),
            precision_mode=mode,
            thread_num=self.options["threads"] or 1,
        )
        if module is None:
            raise RuntimeError("load_module_from_file returned nothing")
        return module

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        return Findings(precisions=["fp16"] if cpu.computes_in_fp16() else None)

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        results, info = self.prepare(loaded, inputs, job)(), loaded.get_info()
        if len(results) != len(info["outputNames"]):  # That is how it tells of a failure.
            raise RuntimeError(f"forward returned {len(results)} outputs")
        layout = expr.NCHW if job.format in ("onnx", "mnn") else expr.NHWC
        lone = len(results) == len(job.outputs) == 1
        slots: list[int | None] = [0] if lone else _place(self._outputs, info["outputNames"])
        return [_read(results[n], p, layout) for p, n in zip(job.outputs, slots) if n is not None]

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        info = loaded.get_info()
        given = dict(zip(_place(job.inputs, info["inputNames"]), inputs.values()))
        if not inputs:  # The converter adds an input to a model that has none.
            given = {n: np.zeros(like.shape, np.float32) for n, like in enumerate(info["inputs"])}
        for name in (name for n, name in enumerate(info["inputNames"]) if n not in given):
            raise RuntimeError(f"the converted model has an input {name!r}, which the model lacks")
        feeds = [_variable(given[n], like) for n, like in enumerate(info["inputs"])]
        return lambda: loaded.forward(feeds)


def _converter() -> Any:
    try:
        return importlib.import_module("_tools")
    except ImportError as error:
        raise Unavailable(f"this build of MNN has no converter: {error}") from error


def _behind_identities(job: Job) -> list[Port]:
    """The outputs by the names that they get, since the converter removes Identity nodes."""
    with open(job.model, "rb") as file:
        graph = file.read()

    def source(tensor: str) -> str:
        node, _, index = without_zero(tensor).partition(":")
        # A NodeDef has its name, its operator and its inputs, each after a tag and a length.
        name = re.escape(bytes([10, len(node) % 128]) + node.encode())
        found = re.search(name + b"\x12(?:\x08Identity|\x09IdentityN)", graph)
        if found is None:
            return node + index  # So it names the later outputs of a node.
        at = found.end()
        for _ in range(int(index or 0)):
            at += 2 + graph[at + 1]
        return source(graph[at + 2 : at + 2 + graph[at + 1]].decode())

    return [replace(port, tensor=source(port.tensor)) for port in job.outputs]


def _place(ports: Sequence[Port], names: Sequence[str]) -> list[int | None]:
    """Match by name only, as some releases list a model's inputs and outputs in any order."""
    return place([(port.name, port.tensor) for port in ports], [[name] for name in names], False)


def _variable(value: Any, like: Any) -> Any:
    """Return the value in the type and layout of the model's input `like`."""
    kind = _TYPES.get(like.dtype) or _CARRIED_AS.get(type_name(value))
    if kind is None or type_name(value) not in _CARRIED_AS:
        raise Unsupported(f"it has no tensors of {type_name(value)}", type_name(value))
    carried = value.astype(kind, order="C")
    if value.dtype.kind in "iu" and not np.array_equal(carried, value):
        raise Unsupported(f"it holds {value.dtype} as {kind}, which is too narrow", "wide integers")
    layout = expr.NHWC if like.data_format == expr.NHWC else expr.NCHW
    if kind == "int8":  # Its Python interface makes none directly.
        whole = expr.const(value.astype(np.int32), list(value.shape), layout, expr.int)
        variable = expr.cast(whole, expr.int8)
    else:
        dtype = next(dtype for dtype, name in _TYPES.items() if name == kind)
        variable = expr.const(carried, list(value.shape), layout, dtype)
    return expr.convert(variable, expr.NC4HW4) if like.data_format == expr.NC4HW4 else variable


def _read(variable: Any, port: Port, layout: Any) -> Any:
    if variable.data_format == expr.NC4HW4:
        variable = expr.convert(variable, layout)
    kind, shape = _TYPES.get(variable.dtype, "float32"), variable.shape
    if 0 in shape:  # It has no memory to read.
        values = np.zeros(shape, kind)
    else:
        readable = expr.cast(variable, expr.int) if kind == "int8" else variable
        values = np.array(readable.read(), kind).reshape(shape)
    truths = port.dtype == "bool" and np.isin(values, (0, 1)).all()  # Some come as floats.
    return values.astype(port.dtype) if truths or _CARRIED_AS.get(port.dtype) == kind else values
