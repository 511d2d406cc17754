"""Gives onnxruntime's CPU build stand-ins for three providers. No real one has been run.

CUDA has TF32 on by default (cuda_execution_provider_info.h of microsoft/onnxruntime), and so has
TensorRT, unless NVIDIA_TF32_OVERRIDE is 0 (its developer guide). TensorRT takes only zero points of
0 (docs/operators.md of onnx/onnx-tensorrt). QNN takes unsigned activations (qnn/quant_config.py).
What a provider does not take goes to the CPU, without an error.
"""

import os
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort

CUDA, TENSORRT, QNN, CPU = (f"{x}ExecutionProvider" for x in ("CUDA", "Tensorrt", "QNN", "CPU"))


def zero_points(path):
    import onnx

    graph = onnx.load(path).graph
    names = {node.input[2] for node in graph.node if node.op_type == "QuantizeLinear"}
    return [onnx.numpy_helper.to_array(each) for each in graph.initializer if each.name in names]


class Session(ort.InferenceSession):
    def __init__(self, path, sess_options=None, providers=(CPU,), provider_options=({},), **more):
        if providers[0] != CPU:  # Their sums do not saturate, as those of a CPU without VNNI do.
            sess_options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        super().__init__(path, sess_options, providers=[CPU], **more)
        self.asked, given = providers[0], (provider_options or [{}])[0]
        if self.asked == TENSORRT and "use_tf32" in given:
            raise RuntimeError('Unknown provider option: "use_tf32"')
        allowed = str(given.get("use_tf32", 1)) != "0"
        self.tf32 = allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        quantised = isinstance(path, str) and b"QuantizeLinear" in open(path, "rb").read()  # noqa: SIM115
        zeros = zero_points(path) if quantised else []
        refuses = {
            TENSORRT: any(zero.any() for zero in zeros),
            QNN: any(zero.dtype != np.uint8 for zero in zeros),
        }
        self.worker = CPU if refuses.get(self.asked) else self.asked

    def get_providers(self):
        return [self.asked, CPU]

    def get_provider_graph_assignment_info(self):
        return [SimpleNamespace(ep_name=self.worker, get_nodes=list)]

    def run(self, names, inputs, *more):
        if self.tf32 and self.worker in (CUDA, TENSORRT):
            ten_bits = np.uint32(0xFFFFE000)
            inputs = {k: (x.view("u4") & ten_bits).view("f4") for k, x in inputs.items()}
        return super().run(names, inputs, *more)


ort.InferenceSession = Session
ort.get_available_providers = lambda: [TENSORRT, CUDA, QNN, CPU]
