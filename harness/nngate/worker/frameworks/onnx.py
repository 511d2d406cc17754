"""The onnx package: its node cases, its checker and its reference evaluator."""

from __future__ import annotations

from typing import Any

import onnx

from nngate.worker.frameworks import onnx_emit, onnx_read, onnx_spec
from nngate.worker.values import Narrow, Value, as_value

FACTS = {
    "package": "onnx",
    "default_version": "1.24.0",
    "formats": ["onnx"],
    "preload": True,
    "pins": [
        {"versions": "<1.17", "install": ["numpy<2", "protobuf<6"]},
        {"versions": "<1.15", "python": "<3.12"},
        {"versions": "<1.18", "python": "<3.13"},
        # The generators of ImageDecoder's cases draw their pictures with it.
        {"install": ["pillow"]},
    ],
}


class Adapter:
    node_cases = staticmethod(onnx_spec.write_node_cases)
    build = staticmethod(onnx_emit.write_model)
    operators = staticmethod(onnx_emit.operators)
    inspect = staticmethod(onnx_read.inspect_file)
    read_test_data = staticmethod(onnx_read.read_test_data)

    def describe(self) -> dict[str, str]:
        return {"version": onnx.__version__}

    def evaluate(self, model: str, inputs: dict[str, Value]) -> list[Value]:
        from onnx.reference import ReferenceEvaluator

        feeds = {name: _native(value) for name, value in inputs.items()}
        outputs = ReferenceEvaluator(onnx.load(model, format="protobuf")).run(None, feeds)
        return [as_value(output) for output in outputs]


def _native(value: Value) -> Any:
    if isinstance(value, Narrow):
        import ml_dtypes

        return value.codes.view(getattr(ml_dtypes, value.dtype))
    return [_native(item) for item in value] if isinstance(value, list) else value
