"""The LiteRT interpreter. TensorFlow's converter runs before it, in a worker of its own."""

from __future__ import annotations

import importlib
from typing import Any, Callable, Mapping, Sequence

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nngate.worker import tflite
from nngate.worker.adapter import Findings, Job, Toolchain
from nngate.worker.values import Value

FACTS = {
    "package": "ai-edge-litert",
    "default_version": "2.4.1",
    "formats": ["saved_model", "pb", "tflite"],
    "converters": {"saved_model": "tensorflow", "pb": "tensorflow"},
    "precisions": ["fp32", "fp16", "int8"],
    "keeps_quantised": True,
    "preload": True,
    "device": "CPU",
    "pins": [{"versions": "<1.1", "install": ["numpy<2"], "python": "<3.12"}],
    "options": {"kernels": "default", "threads": 0},
    "choices": {"kernels": ["default", "builtin", "reference"]},
    "unsupported": [
        r"Didn't find op for builtin opcode '(?P<op>\w+)'",
        r"Encountered unresolved custom op: (?P<op>\w+)",
        r"(?P<op>Select TensorFlow op)\(s\), included in the given model",
    ],
}

_KERNELS = {
    "default": "AUTO",  # The optimised ones, behind the XNNPACK delegate.
    "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}


class Adapter(Toolchain):
    parallel = "own"

    def describe(self) -> Mapping[str, str]:
        return {"version": importlib.import_module("importlib.metadata").version("ai-edge-litert")}

    def load(self, artifact: Any, job: Job) -> Any:
        interpreter = Interpreter(
            artifact,
            num_threads=self.options["threads"] or None,
            experimental_op_resolver_type=getattr(
                OpResolverType, _KERNELS[self.options["kernels"]]
            ),
        )
        # An open dimension is stored as 1, and a model may not take that size.
        into = job.place(job.inputs, tflite.slots(interpreter, "input"))
        shapes = {n: port.shape or () for n, port in zip(into, job.inputs) if n is not None}
        if not any(None in shape for shape in shapes.values()):  # Or else each run does it.
            tflite.allocate(interpreter, shapes)
        return interpreter

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        nodes = loaded._get_ops_details() if job.asks_optimised else None
        ops = nodes and sorted({node["op_name"] for node in nodes})
        return Findings(precisions=tflite.precisions(loaded), optimised_ops=ops)

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        outputs = tflite.infer(loaded, _feeds(loaded, inputs, job))
        slots = job.place(job.outputs, tflite.slots(loaded, "output"))
        return [outputs[n] for n in slots if n is not None]

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], object]:
        tflite.infer(loaded, _feeds(loaded, inputs, job))
        return lambda: loaded.invoke()


def _feeds(loaded: Any, inputs: Mapping[str, Value], job: Job) -> dict[int, Value]:
    into = job.place(job.inputs, tflite.slots(loaded, "input"))
    return {n: value for n, value in zip(into, inputs.values()) if n is not None}
