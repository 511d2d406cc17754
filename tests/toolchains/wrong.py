"""onnxruntime, and then Python that a test supplies: the model's doc_string, or else WRONG.

The code sees the inputs as `x`, the first output as `y`, and the number of the run on the loaded
model as `run`. Code that begins with "convert: " is run at that stage instead.
"""

import ctypes
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime

from nngate.worker.adapter import Findings, Toolchain, Unavailable

FACTS = {
    "formats": ["onnx"],
    "precisions": ["fp32", "fp16", "int8"],
    "preload": True,
    "unsupported": [r"no kernel for (?P<op>\w+)", "not on this chip"],
}


def obey(code, wanted, **names):
    stage, _, rest = code.partition(": ")
    stage, code = (stage, rest) if stage == "convert" else ("run", code)
    names |= {"np": np, "os": os, "sys": sys, "subprocess": subprocess, "Unavailable": Unavailable}
    if stage == wanted:
        exec(code, names | {"libc": ctypes.CDLL(None)}, names)
    return names


class Adapter(Toolchain):
    def describe(self):
        if os.path.exists(os.environ.get("BROKEN", "")):
            raise Unavailable("the device is gone")
        return {"version": os.environ.get("VERSION", "1.0")}

    def convert(self, job):
        model = onnx.load(job.model, load_external_data=False)
        self.code = model.doc_string or os.environ.get("WRONG", "")
        self.ops = [node.op_type for node in model.graph.node]
        obey(self.code, "convert", job=job, ops=self.ops)
        return job.model

    def examine_artifact(self, artifact, job):
        return Findings(None if os.environ.get("SILENT") else [self.precision])

    def load(self, artifact, job):
        self.runs = 0
        return onnxruntime.InferenceSession(artifact)

    def run(self, loaded, inputs, job):
        self.runs += 1
        y, *others = loaded.run(None, dict(inputs))
        names = {"x": next(iter(inputs.values()), None), "y": y, "others": others}
        found = obey(self.code, "run", **names, run=self.runs, ops=self.ops)["y"]
        return [found.astype(y.dtype), *others]
