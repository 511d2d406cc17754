"""OpenVINO: `convert` reads the model through a front end, and `load` compiles it for a device."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import openvino as ov

from nngate.worker.adapter import Job, Toolchain, Unavailable, Unsupported
from nngate.worker.values import Narrow, Value, type_name

FACTS = {
    "package": "openvino",
    "default_version": "2026.5.1",
    "formats": ["onnx"],
    "precisions": ["fp32"],
    "preload": True,
    "pins": [{"versions": "<2025", "python": "<3.13"}],
    "options": {"device": "CPU", "config": {}, "threads": 0, "custom_ops": []},
    "paths": ["custom_ops"],
    "unsupported": [
        r"No conversion rule found for operations: (?P<op>[\w.]+)",
        r"Unsupported operation of type: (?P<op>\w+)",
        r"[Uu]nsupported (?:data type|element type|src_prc):? (?P<op>\w+)",
        r"Loading input model\s+Unsupported (?P<op>type)",
        r"plug-in doesn't support (?P<op>\w+) operation",
        r"(?s)(?:is not supported|only supported for|Unsupported (?:padding mode|value of attr)"
        r"|one of the following modes|must be a constant).*is failed for: (?P<op>\w+)",
    ],
    "out_of_memory": [r"Failed to allocate \d+ bytes"],
}

_NARROW = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0",
    "float4_e2m1fn": "f4e2m1",
    "int4": "i4",
    "uint4": "u4",
    "uint2": "u2",
}
_HINT = "INFERENCE_PRECISION_HINT"


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        self._core = ov.Core()
        for library in self.options["custom_ops"]:
            self._core.add_extension(library)
        device = self.options["device"]
        try:
            self._core.get_versions(device)
            name = self._core.get_property(device, "FULL_DEVICE_NAME")
        except RuntimeError as error:
            found = ", ".join(self._core.available_devices)
            raise Unavailable(f"there is no device {device}, only {found}") from error
        build = ov.get_version()
        return {"version": build.split("-")[0], "build": build, "device": name}

    def convert(self, job: Job) -> Any:
        return self._core.read_model(job.model)

    def load(self, artifact: Any, job: Job) -> Any:
        # Without the hint it computes in bf16 on every CPU that has it, and says nothing.
        config = {_HINT: "f32", **self.options["config"]}
        if self.options["threads"]:
            config["INFERENCE_NUM_THREADS"] = self.options["threads"]
        compiled = self._core.compile_model(artifact, self.options["device"], config)
        if _HINT in compiled.get_property("SUPPORTED_PROPERTIES"):
            used = compiled.get_property(_HINT).get_type_name()
            if used in ("bf16", "f16"):
                raise Unavailable(f"the device is set to compute in {used}, not {self.precision}")
        return compiled

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        request = loaded.create_infer_request()
        values = list(inputs.values())
        for index, port in enumerate(loaded.inputs):
            # It drops inputs that nothing reads, and renames one that is also an output.
            named = [name for name in inputs if name in port.get_names()]
            if not named and len(loaded.inputs) != len(values):
                raise RuntimeError(f"it asks for an input that the model lacks: {port.any_name}")
            request.set_input_tensor(index, _to_ov(inputs[named[0]] if named else values[index]))
        request.infer()
        return [_from_ov(request.get_output_tensor(i)) for i in range(len(loaded.outputs))]


def _to_ov(value: Any) -> Any:
    kind = type_name(value)
    if kind == "string":
        return ov.Tensor(value.astype(str))
    if isinstance(value, np.ndarray):
        return ov.Tensor(value)
    if not hasattr(ov.Type, _NARROW.get(kind, "")):
        raise Unsupported(f"it has no type for an input of type {kind}", kind)
    tensor = ov.Tensor(getattr(ov.Type, _NARROW[kind]), ov.Shape(list(value.shape)))
    tensor.data.reshape(-1).view(np.uint8)[:] = value.packed()
    return tensor


def _from_ov(tensor: Any) -> Any:
    kind = tensor.element_type.get_type_name()
    if kind == "string":
        return tensor.str_data
    for dtype, name in _NARROW.items():
        if name == kind:
            return Narrow.unpacked(dtype, tuple(tensor.shape), tensor.data.tobytes())
    return tensor.data.copy()
