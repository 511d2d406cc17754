"""tf2onnx, which takes TensorFlow's formats to ONNX. The precision is left to the runtime."""

from __future__ import annotations

import sys
from typing import Any, Mapping

import tensorflow as tf
import tf2onnx.convert

from nngate.worker.adapter import Job, Toolchain

FACTS = {
    "package": "tf2onnx",
    "default_version": "1.17.0",
    "formats": ["onnx"],
    "preload": True,
    "pins": [
        {"install": ["onnx==1.17.0"], "python": "<3.12"},
        {"marker": "platform_machine == 'x86_64'", "install": ["tensorflow-cpu==2.15.1"]},
        {"marker": "platform_machine != 'x86_64'", "install": ["tensorflow==2.15.1"]},
    ],
    "unsupported": [r"Op type not registered '(?P<op>\w+)'"],
}

_FLAGS = {"pb": "--graphdef", "saved_model": "--saved-model", "tflite": "--tflite"}


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        return {"version": tf2onnx.__version__, "tensorflow": tf.__version__}

    def convert(self, job: Job) -> Any:
        path = job.artifact(".tf2onnx.onnx")
        sys.argv = ["tf2onnx", _FLAGS[job.format], job.model, "--output", path]
        if job.format == "pb":
            for flag, ports in (("--inputs", job.inputs), ("--outputs", job.outputs)):
                sys.argv += [flag, ",".join(port.tensor for port in ports)]
        tf2onnx.convert.main()
        return path
