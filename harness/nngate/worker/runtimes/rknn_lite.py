"""rknn-toolkit-lite2, which runs a .rknn on a Rockchip board's NPU."""

from __future__ import annotations

import importlib
import os
import re
from functools import partial
from typing import Any, Callable, Mapping, Sequence

import numpy as np
from rknnlite.api import RKNNLite

from nngate.worker.adapter import Findings, Job, Port, Toolchain
from nngate.worker.rockchip import as_declared
from nngate.worker.values import Value

FACTS = {"package": "rknn-toolkit-lite2", "formats": ["rknn"], "preload": True}

_USUAL_LIBRARY = "/usr/lib/librknnrt.so"
_METADATA_BYTES = 1 << 22  # It is JSON, at the end of the file.
_MOST_COLOURS = 4


class Adapter(Toolchain):
    _runtime: Any = None

    def describe(self) -> Mapping[str, str]:
        """The library is installed apart from the wheel, and it is what runs the model."""
        try:
            wheel = importlib.import_module("importlib.metadata").version("rknn-toolkit-lite2")
        except ImportError:  # Python 3.7.
            resources = importlib.import_module("pkg_resources")
            wheel = resources.get_distribution("rknn-toolkit-lite2").version
        return {"version": _library_version() or wheel, "wheel": wheel}

    def load(self, artifact: Any, job: Job) -> Any:
        if self._runtime:  # The NPU's memory is not freed with the object.
            self._runtime.release()
        runtime, self._runtime = RKNNLite(), None
        if runtime.load_rknn(artifact) != 0:  # It also returns 0 for an invalid file.
            raise RuntimeError("load_rknn failed")
        cores = self.options["cores"].upper().replace(",", "_")
        code = runtime.init_runtime(core_mask=getattr(RKNNLite, f"NPU_CORE_{cores}"))
        if code != 0:  # It logs each exception, and the host reads the cause there.
            raise RuntimeError(
                f"init_runtime returned {code}: the log says why. It needs a Rockchip NPU of the "
                f"platform {self.options['platform']}, its driver, and librknnrt.so"
            )
        self._runtime = runtime
        self._layouts = [self._layout(port, artifact, job) for port in job.inputs]
        return runtime

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        told = dict(re.findall(r"(API|DRV): *(\S+)", loaded.get_sdk_version() or ""))
        names = {"runtime": "API", "library": "API", "driver": "DRV"}
        guessed = job.format == "rknn" and self.options["layout"] == "auto"
        notes = [
            f"{port.name} is taken to be {layout.upper()}: see the option `layout`"
            for port, layout in zip(job.inputs, self._layouts)
            if guessed and len(port.shape or ()) == 4
        ]
        versions = {name: told[key] for name, key in names.items() if key in told}
        return Findings(device="NPU", loaded=versions, notes=notes)

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        return as_declared(self.prepare(loaded, inputs, job)(), job, integers=True)

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        """The NPU takes NHWC. Given NCHW, each call would transpose it, and log a warning."""
        feeds = [
            np.ascontiguousarray(np.transpose(x, (0, 2, 3, 1)))
            if isinstance(x, np.ndarray) and (x.ndim, layout) == (4, "nchw")
            else x
            for x, layout in zip(inputs.values(), self._layouts)
        ]
        return partial(_inferred, loaded, feeds)

    def _layout(self, port: Port, artifact: str, job: Job) -> str:
        """The layout of the data that the host sends for this input."""
        if job.format != "rknn":
            return "nchw" if job.format == "onnx" else "nhwc"
        if self.options["layout"] != "auto":
            return str(self.options["layout"])
        sides = [side or 0 for side in port.shape or ()]
        if len(sides) != 4:
            return "nchw"
        listed = _sizes_in(artifact)  # As NCHW.
        if sides in listed or [sides[n] for n in (0, 3, 1, 2)] in listed:
            return "nchw" if sides in listed else "nhwc"
        return "nhwc" if sides[3] <= _MOST_COLOURS < min(sides[1:3]) else "nchw"


def _inferred(runtime: Any, feeds: list[Any]) -> Any:
    outputs = runtime.inference(feeds, data_format=["nhwc"] * len(feeds))
    if outputs is None:
        raise RuntimeError("inference returned None")
    return outputs


def _sizes_in(artifact: str) -> list[list[int]]:
    """The shapes of the 4-D inputs and outputs that a .rknn lists. An encrypted one lists none."""
    with open(artifact, "rb") as file:
        file.seek(max(0, os.path.getsize(artifact) - _METADATA_BYTES))
        found = re.findall(rb'"size":\s*\[\s*(\d+),\s*(\d+),\s*(\d+),\s*(\d+)\s*\]', file.read())
    return [list(map(int, sides)) for sides in found]


def _library_version() -> str:
    """From the library's file, since lite2 tells it only once a model is loaded."""
    try:
        path = importlib.import_module("rknnlite.api.rknn_runtime").LIBRKNNRT_PATH
    except (ImportError, AttributeError):
        path = _USUAL_LIBRARY
    try:
        with open(path if os.path.isfile(path) else _USUAL_LIBRARY, "rb") as file:
            found = re.search(rb"librknnrt version: (\d[\w.]*)", file.read())
    except OSError:
        return ""
    return found[1].decode() if found else ""
