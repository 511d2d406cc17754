"""TensorFlow's converter to .tflite. It runs in the environment of the TensorFlow framework."""

from __future__ import annotations

from typing import Any, Mapping

import tensorflow as tf

from nngate.worker.adapter import Job, Toolchain
from nngate.worker.frameworks.for_tensorflow.tensorflow_lite import write_tflite

FACTS = {
    "formats": ["tflite"],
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
        write_tflite(job, self.precision, job.artifact(".tflite"))
        return job.artifact(".tflite")
