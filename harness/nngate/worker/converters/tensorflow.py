"""TensorFlow's converter to .tflite. It runs in the environment of the TensorFlow framework."""

from __future__ import annotations

from typing import Any, Mapping

import tensorflow as tf

from nngate.worker.adapter import Findings, Job, Toolchain
from nngate.worker.converters import _tflite_quantiser
from nngate.worker.frameworks.for_tensorflow.tensorflow_lite import write_tflite

FACTS = {
    "formats": ["tflite"],
    "quantiser": {
        "activations_type": ["int8", "int16"],
        "disable_per_channel": "bool",
        "disable_per_channel_quantization_for_dense_layers": "bool",
        "denylisted_ops": "names",
        "denylisted_nodes": "names",
    },
    "unsupported": [
        r"'tf\.(?P<op>\w+)' op is neither a custom op nor a flex op",
        r"TF Select ops: (?P<op>\w+)",
        r"for which\s+you will need custom implementations: (?P<op>\w+)",
        r"Op type not registered '(?P<op>\w+)'",
        r"NodeDef mentions attr '\w+' not in Op<name=(?P<op>\w+)",
        r"Quantization not yet supported for op: '?(?P<op>\w+)",
    ],
}


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        return {"version": tf.__version__}

    def convert(self, job: Job) -> Any:
        path, self._found = job.artifact(".tflite"), Findings()
        if self.precision == "int8" and not job.as_given:
            self._found = _tflite_quantiser.quantise(job, self.options, path)
        else:
            write_tflite(job, "fp32" if job.as_given else self.precision, path)
        return path

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        return self._found
