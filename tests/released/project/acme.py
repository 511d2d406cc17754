"""onnxruntime, with a different fault for each of some operators."""

import os
import signal

import onnx
import onnxruntime

from nngate.worker.adapter import Findings, Toolchain, Unsupported
from nngate.worker.values import as_value

FACTS = {
    "formats": ["onnx"],
    "preload": True,
    "options": {"gain": 1.0},
    "unsupported": [r"no kernel for (?P<op>\w+)", "not on this chip"],
}


class Adapter(Toolchain):
    def describe(self):
        return {"version": "1.0"}

    def convert(self, job):
        self.ops = {node.op_type for node in onnx.load(job.model).graph.node}
        if "Floor" in self.ops:
            raise Unsupported("it has no Floor", "Floor")
        if "Ceil" in self.ops:
            raise RuntimeError("no kernel for Ceil")
        if "Sign" in self.ops:
            raise RuntimeError("not on this chip")
        if "Exp" in self.ops:
            raise RuntimeError(f"the tiler found no schedule for {job.model}")
        return job.model

    def examine_artifact(self, artifact, job):
        return Findings(cpu_ops=[])

    def load(self, artifact, job):
        return onnxruntime.InferenceSession(artifact)

    def run(self, loaded, inputs, job):
        if "Cos" in self.ops:
            os.kill(os.getpid(), signal.SIGSEGV)
        outputs = loaded.run(None, dict(inputs))
        if self.ops & {"Tanh", "Sinh"}:
            return [as_value(y * y.dtype.type(self.options["gain"])) for y in outputs]
        return [y + y.dtype.type(0.01) for y in outputs] if "Sub" in self.ops else outputs
