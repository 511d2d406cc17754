"""onnxruntime with one fault at a time, planted by rewriting the graph that it is given.

The file that FAULT_FILE names holds the name of the one in force.
"""

import os
import sys
from pathlib import Path

import onnx

from nngate.worker.adapter import Unavailable
from nngate.worker.toolchains import onnxruntime

sys.path.insert(0, os.path.dirname(__file__))
from fault_list import FAULTS
from fault_rewrites import (
    Site,
)

FACTS = {
    "formats": ["onnx"],
    "preload": True,
    "options": {
        "provider": "CPUExecutionProvider",
        "provider_options": {},
        "optimization": "all",
        "session_config": {},
        "threads": 1,
        "arena": True,
        "custom_ops": [],
    },
}


def broken(model, fault):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {t.name: (t.data_type, list(t.dims)) for t in graph.initializer}
    for info in (*graph.input, *graph.value_info, *graph.output):
        tensor = info.type.tensor_type
        sides = [dim.dim_value for dim in tensor.shape.dim]
        types[info.name] = (tensor.elem_type, sides if all(sides) else None)
    nodes = []
    for node in model.graph.node:
        site = Site(model, node, types)
        if fault and node.op_type == fault.op:
            fault.plant(site)
        nodes += [*site.before, node, *site.after]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.ir_version = max(model.ir_version, 4)
    for output in model.graph.output:  # A real fault would not stop at a declared shape.
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return model


class Adapter(onnxruntime.Adapter):
    def convert(self, job):
        fault = FAULTS.get(Path(os.environ["FAULT_FILE"]).read_text())
        try:
            onnx.save(broken(onnx.load(job.model), fault), job.artifact(".onnx"))
        except Exception as error:  # It must not count as a catch.
            raise Unavailable(f"the fault cannot be planted: {error!r}") from error
        return job.artifact(".onnx")
