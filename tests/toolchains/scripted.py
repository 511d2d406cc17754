"""onnxruntime, with the shell script in the file SCRIPT run before each inference.

The script is given the model's first operator. What it prints is the fault: `wrong`, `error`,
`segv`, or nothing.
"""

import ctypes
import os
import subprocess

import onnx
import onnxruntime

from nngate.worker.adapter import Toolchain

FACTS = {"formats": ["onnx"], "preload": True}


class Adapter(Toolchain):
    def describe(self):
        return {"version": "1.0"}

    def load(self, artifact, job):
        self.operator = onnx.load(artifact).graph.node[0].op_type
        return onnxruntime.InferenceSession(artifact)

    def run(self, loaded, inputs, job):
        script = ["sh", os.environ["SCRIPT"], self.operator]
        fault = subprocess.run(script, stdout=subprocess.PIPE, text=True).stdout.strip()
        if fault == "segv":
            ctypes.PyDLL(None).strlen(None)
        if fault == "error":
            raise RuntimeError("the driver said no")
        return [y + 1 if fault == "wrong" else y for y in loaded.run(None, inputs)]
