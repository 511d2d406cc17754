"""Gives OpenVINO stand-ins for a GPU and an NPU, which compute on the CPU. No real one was run.

They follow openvinotoolkit/openvino. Neither has INFERENCE_NUM_THREADS, and an unknown key raises
(intel_gpu/runtime/options.inl, npu-device.rst). The NPU takes only the hints f16 and i8
(intel_npu/config/options.hpp), and only static shapes. AUTO infers on the CPU while the device
compiles, and stays there if that fails (auto-device-selection.rst). With both fallbacks off, it
leaves the CPU out, as the real one does for AUTO:CPU. GPU_BROKEN makes the GPU fail.
Each call of compile_model is written to the file COMPILED.
"""

import json
import os

import openvino as ov

HINT = "INFERENCE_PRECISION_HINT"
OF_AUTO = {"ENABLE_STARTUP_FALLBACK", "ENABLE_RUNTIME_FALLBACK"}
PROPERTIES = {
    "GPU": {"FULL_DEVICE_NAME": "Intel(R) Arc(TM) Graphics (iGPU)", HINT: "f16"},
    "NPU": {"FULL_DEVICE_NAME": "Intel(R) AI Boost", "NPU_DRIVER_VERSION": 1688, HINT: "f16"},
}


class Compiled:
    def __init__(self, real, devices):
        self.real, self.devices = real, devices

    def get_property(self, name):
        own = {"EXECUTION_DEVICES": self.devices, "SUPPORTED_PROPERTIES": {}}
        return own[name]

    def __getattr__(self, name):
        return getattr(self.real, name)


class Core(ov.Core):
    available_devices = ("CPU", "GPU", "NPU")

    def get_property(self, device, name):
        if device not in PROPERTIES:
            return super().get_property(device, name)
        return PROPERTIES[device] if name == "SUPPORTED_PROPERTIES" else PROPERTIES[device][name]

    def query_model(self, model, device):
        ops = model.get_ops()
        return {op.friendly_name: "CPU" if op.get_type_name() == "Sin" else "GPU" for op in ops}

    def compile_model(self, model, device, config):
        with open(os.environ["COMPILED"], "a") as file:
            print(json.dumps({"device": device, **config}), file=file)
        mode, _, listed = device.rpartition(":")
        first = listed.split(",")[0]
        for key in set(config) - {HINT} - (OF_AUTO if mode == "AUTO" else set()):
            raise RuntimeError(f"Option not found: {key}")
        if first == "NPU" and config[HINT] not in ("f16", "i8"):
            raise RuntimeError(f"Wrong value {config[HINT]} for property key {HINT}")
        if first == "NPU" and model.is_dynamic():
            raise RuntimeError("get_shape was called on a descriptor::Tensor with dynamic shape")
        used = [first]
        if mode == "HETERO":
            used = sorted(set(self.query_model(model, device).values()))
        if mode == "AUTO" and config.get("ENABLE_STARTUP_FALLBACK") != "NO":
            used = ["(CPU)"]
        elif mode == "AUTO" and "GPU_BROKEN" in os.environ:
            if config.get("ENABLE_RUNTIME_FALLBACK") == "NO":
                raise RuntimeError("[AUTO] compile model failed, GPU: clBuildProgram failed")
            used = ["CPU"]
        return Compiled(super().compile_model(model, "CPU", {HINT: "f32"}), used)


ov.Core = Core
