"""LiteRT, with every output 0.3 % too large."""

import numpy as np

from nngate.worker.toolchains import litert

FACTS = {
    "package": "ai-edge-litert",
    "default_version": "2.4.1",
    "formats": ["tflite"],
    "options": {"kernels": "default", "threads": 0},
}


class Adapter(litert.Adapter):
    def run(self, loaded, inputs, job):
        return [y * np.float32(1.003) for y in super().run(loaded, inputs, job)]
