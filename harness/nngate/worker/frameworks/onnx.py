"""The onnx package: its node cases, its checker and its reference evaluator."""

from __future__ import annotations

import os
from typing import Any

import onnx

from nngate.worker.arithmetic.graph import Graph
from nngate.worker.arithmetic.requests import Runs, native
from nngate.worker.frameworks.for_onnx import (
    cuts_onnx,
    onnx_emit,
    onnx_graph,
    onnx_inputs,
    onnx_lower,
    onnx_program,
    onnx_quantised,
    onnx_read,
    onnx_spec,
    onnx_weights,
)
from nngate.worker.names import suggestion
from nngate.worker.values import Value, as_value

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


class Adapter(Runs):
    node_cases = staticmethod(onnx_spec.write_node_cases)
    operators = staticmethod(onnx_emit.operators)
    schemas = staticmethod(onnx_program.schemas)
    write_program = staticmethod(onnx_program.write)
    write_quantised = staticmethod(onnx_quantised.write)
    size_hints = staticmethod(onnx_inputs.size_hints)
    input_uses = staticmethod(onnx_inputs.uses)
    read_test_data = staticmethod(onnx_read.read_test_data)
    outline = staticmethod(onnx_read.outline)
    nodes = staticmethod(cuts_onnx.nodes)
    cut = staticmethod(cuts_onnx.cut)

    def describe(self) -> dict[str, str]:
        return {"version": onnx.__version__}

    def build(
        self, network: str, folder: str, format: str, batch: int, opset: int
    ) -> dict[str, Any]:
        path = os.path.join(folder, "model.onnx")
        onnx_emit.write_model(network, path, opset, batch)
        return onnx_read.inspect_file(path)

    def open(
        self,
        path: str,
        kind: str,
        folder: str,
        inputs: list[str],
        outputs: list[str],
        trusted: bool,
    ) -> dict[str, Any]:
        facts = onnx_read.inspect_file(path, folder)
        if "unreadable" in facts or not (inputs or outputs):
            return facts
        from onnx.utils import Extractor

        # The weights stay in their own files, if they have any, until the part is known.
        model = onnx.load(facts["path"], format="protobuf", load_external_data=False)
        model = onnx.shape_inference.infer_shapes(model)
        graph = model.graph
        typed = {info.name for info in (*graph.input, *graph.value_info, *graph.output)}
        for name in (*inputs, *outputs):
            if name not in typed:
                near = suggestion(name, typed)
                return {"unreadable": f"it has no tensor {name!r} of a known type{near}"}
        outputs = outputs or [port["name"] for port in facts["outputs"]]
        ends = [*inputs, *(port["name"] for port in facts["inputs"] if port["name"] not in inputs)]
        part = Extractor(model).extract_model(ends, outputs)
        read = onnx_read.names_read(part)
        for position in reversed(range(len(ends))):
            if ends[position] not in read:
                del part.graph.input[position]
        onnx.load_external_data_for_model(part, os.path.dirname(facts["path"]))
        onnx_weights.save(part, os.path.join(folder, "model.onnx"))
        return onnx_read.inspect_file(os.path.join(folder, "model.onnx"))

    def generate(self, **arguments: Any) -> Any:
        from nngate.worker.frameworks.onnx_fuzz.generator import generate

        return generate(**arguments)

    def sweep(self, **arguments: Any) -> Any:
        from nngate.worker.frameworks.onnx_fuzz.sweeps import sweep

        return sweep(**arguments)

    def load_graph(self, path: str) -> Graph:
        return onnx_graph.load(onnx.load(path, format="protobuf"))

    def spell_out(self, model: str, folder: str) -> str:
        """Write the model with float operators in place of its integer ones."""
        loaded, path = onnx.load(model, format="protobuf"), os.path.join(folder, "model.onnx")
        onnx_lower.lower(loaded)
        onnx_weights.save(loaded, path)
        return path

    def evaluate(
        self, model: str, inputs: dict[str, Value], outputs: list[str], opset: int = 0
    ) -> list[Value]:
        """Run the reference evaluator. With an `opset`, convert the model to that opset first."""
        from onnx.reference import ReferenceEvaluator

        feeds = {name: native(value) for name, value in inputs.items()}
        loaded = onnx.load(model, format="protobuf")
        if opset:
            weights = onnx_weights.take_out(loaded.graph)
            feeds.update({each.name: onnx.numpy_helper.to_array(each) for each in weights})
            loaded = onnx_graph.converted(loaded, opset)
        results = ReferenceEvaluator(loaded).run(outputs, feeds)[::-1]
        return [as_value(results.pop()) for _ in range(len(results))]
