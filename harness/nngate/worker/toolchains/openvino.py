"""OpenVINO: `convert` reads the model through a front end, and `load` compiles it for a device."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Iterable, Mapping, Sequence

import numpy as np
import openvino as ov
import openvino.preprocess

from nngate.worker.adapter import Findings, Job, Toolchain, Unsupported
from nngate.worker.toolchains import _nncf
from nngate.worker.toolchains._openvino_devices import Devices
from nngate.worker.values import Narrow, Value, type_name

FACTS = {
    "package": "openvino",
    "default_version": "2026.5.1",
    "formats": ["pt2", "torchscript", "onnx", "pb", "saved_model", "tflite", "openvino"],
    "converters": {"pt2": "openvino_torch", "torchscript": "openvino_torch"},
    "precisions": ["fp32", "fp16", "int8"],
    "normalises": True,
    "keeps_quantised": True,
    "preload": True,
    "pins": [
        {"versions": "<2025", "python": "<3.13"},
        {"precisions": ["int8"], "versions": "<2025", "install": ["nncf==2.14.1"]},
        {"precisions": ["int8"], "versions": ">=2025,<2026", "install": ["nncf==2.19.0"]},
        {"precisions": ["int8"], "versions": ">=2026", "install": ["nncf==3.4.0"]},
        {"precisions": ["int8"], "install": ["nncf"]},
    ],
    "without_vnni": 'weights of 7 bits, as from overflow_fix = "enable" in the quantiser',
    "options": {"device": "CPU", "config": {}, "threads": 0, "custom_ops": []},
    "quantiser": {
        "preset": ["performance", "mixed"],
        "model_type": ["transformer", "default"],
        "target_device": ["ANY", "CPU", "GPU", "NPU", "CPU_SPR"],
        "fast_bias_correction": "bool",
        "ignored_scope": {
            "names": "names",
            "patterns": "patterns",
            "types": "names",
            "validate": "bool",
        },
        "advanced_parameters": {
            "overflow_fix": ["enable", "first_layer_only", "disable"],
            "quantize_outputs": "bool",
            "disable_bias_correction": "bool",
            "activations_quantization_params": {
                "num_bits": [8, 16],
                "mode": ["symmetric", "asymmetric"],
            },
            "weights_quantization_params": {
                "mode": ["symmetric", "asymmetric"],
                "per_channel": "bool",
            },
            "activations_range_estimator_params": [
                "MINMAX",
                "MEAN_MINMAX",
                "MEDIAN_MINMAX",
                "MEAN_NO_OUTLIERS_MINMAX",
                "MEAN_QUANTILE",
                "HISTOGRAM",
            ],
            "smooth_quant_alphas": {"convolution": "number", "matmul": "number"},
        },
    },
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
_ENDS = {"Constant", "Parameter", "Result"}


class Adapter(Toolchain):
    parallel = "shared"

    def describe(self) -> Mapping[str, str]:
        self._core, build = ov.Core(), ov.get_version()
        self._devices = Devices(self._core, self.options, self.precision)
        versions = {"version": build.split("-")[0], "build": build}
        if self.converts_only:  # The custom operator libraries are built for the board.
            return versions
        for library in self.options["custom_ops"]:
            self._core.add_extension(library)
        return {**versions, "device": self._devices.full_names()}

    def convert(self, job: Job) -> Any:
        model = self._core.read_model(job.model)
        if job.normalise:
            model = _normalised(model, job)
        as_it_is = self.precision == "fp32" or job.format == "openvino" or job.as_given
        self._found, self._notes = Findings(), []
        # NNCF has to know each tensor's rank.
        if job.dynamic and (
            self._devices.needs_static_shapes or (self.precision == "int8" and not as_it_is)
        ):
            self._notes = [self._reshaped(model, job)]
        if as_it_is:
            return model
        if self.precision == "int8":
            settings = self.options.get("quantiser", {})
            model, self._found = _nncf.quantise(model, job, settings, _by_slot)
        ov.save_model(model, job.artifact(".xml"), compress_to_fp16=self.precision == "fp16")
        return self._core.read_model(job.artifact(".xml"))

    def _reshaped(self, model: Any, job: Job) -> str:
        """Fix the dimensions that have one size in all samples, and return a note that says so."""
        ports = _by_slot(model, job.inputs, job)
        shapes = {
            n: [-1 if s is None else s for s in port.shape or ()] for n, port in ports.items()
        }
        if self._devices.needs_static_shapes and any(-1 in shape for shape in shapes.values()):
            raise Unsupported("the NPU compiles for one shape, and several are fed", "shapes")
        model.reshape(shapes)
        return f"its open dimensions were fixed, so it ran only as {job.input_sizes}"

    def save(self, artifact: Any, job: Job) -> str:
        if not os.path.exists(job.artifact(".xml")):
            ov.save_model(artifact, job.artifact(".xml"), compress_to_fp16=False)
        return job.artifact(".xml")

    def load(self, artifact: Any, job: Job) -> Any:
        artifact = self._core.read_model(artifact) if isinstance(artifact, str) else artifact
        self._cpu_ops = self._left_to_the_cpu(artifact)
        compiled = self._core.compile_model(artifact, self._devices.name, self._devices.config())
        self._devices.check_precision(compiled)
        self._used = self._devices.used_by(compiled)
        if self._devices.mode and self._used == ["CPU"]:
            self._cpu_ops = _kinds(artifact.get_ops())
        return compiled

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        if self.precision == "fp32":
            return Findings(notes=self._notes)
        ops = artifact.get_ops()
        halves = any(end.get_element_type() == ov.Type.f16 for op in ops for end in op.outputs())
        quantised = any(op.get_type_name() == "FakeQuantize" for op in ops)
        notes = [*self._notes, *(self._found.notes or ())]
        return replace(
            self._found, precisions=["fp16"] * halves + ["int8"] * quantised, notes=notes
        )

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        found = replace(self._devices.findings(self._used), cpu_ops=self._cpu_ops)
        if job.asks_optimised:
            with contextlib.suppress(RuntimeError):  # Not every device tells.
                about = (op.get_rt_info() for op in loaded.get_runtime_model().get_ops())
                kinds = {each["layerType"].astype(str) for each in about}
                return replace(found, optimised_ops=sorted(kinds))
        return found

    def _left_to_the_cpu(self, model: Any) -> list[str] | None:
        if self._devices.mode != "HETERO":
            return None
        devices = self._core.query_model(model, self.options["device"])
        return _kinds(op for op in model.get_ops() if devices.get(op.friendly_name) == "CPU")

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        request = _request(loaded, inputs, job)
        request.infer()
        slots = job.place(job.outputs, [slot.get_names() for slot in loaded.outputs])
        return [_from_ov(request.get_output_tensor(slot)) for slot in slots if slot is not None]

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], object]:
        return partial(_request(loaded, inputs, job).infer, share_outputs=True)


def _kinds(ops: Iterable[Any]) -> list[str]:
    return sorted(kind for op in ops for kind in {op.get_type_name()} - _ENDS)


def _request(loaded: Any, inputs: Mapping[str, Value], job: Job) -> Any:
    request = loaded.create_infer_request()
    feeds = _by_slot(loaded, list(inputs.values()), job)
    if len(feeds) != len(loaded.inputs):
        raise RuntimeError("it asks for an input that the model does not have")
    for slot, value in feeds.items():
        request.set_input_tensor(slot, _to_ov(value))
    return request


def _by_slot(model: Any, items: Sequence[Any], job: Job) -> dict[int, Any]:
    """Key each input's item by its position in the model. OpenVINO drops unused inputs."""
    slots = job.place(job.inputs, [slot.get_names() for slot in model.inputs])
    return {slot: item for slot, item in zip(slots, items) if slot is not None}


def _normalised(model: Any, job: Job) -> Any:
    steps = ov.preprocess.PrePostProcessor(model)
    for slot, port in _by_slot(model, job.inputs, job).items():
        how = job.normalise[port.name]
        steps.input(slot).model().set_layout(ov.Layout("NCHW" if how.axis == 1 else "NHWC"))
        steps.input(slot).preprocess().mean(list(how.mean)).scale(list(how.scale))
    return steps.build()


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
