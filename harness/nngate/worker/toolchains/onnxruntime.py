"""ONNX Runtime. In fp32 there is nothing to convert: its optimisers run as the session loads."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import onnxruntime as ort

from nngate.worker import onnx_types, ort_config
from nngate.worker.adapter import Findings, Job, Toolchain, Unavailable, Unsupported
from nngate.worker.toolchains import _quantize_static
from nngate.worker.values import NARROW_BITS, Narrow, Value, type_name

FACTS = {
    "package": "onnxruntime",
    "default_version": "1.32.0",
    "formats": ["onnx", "pb", "saved_model", "tflite"],
    "converters": {"pb": "tf2onnx", "saved_model": "tf2onnx", "tflite": "tf2onnx"},
    "precisions": ["fp32", "fp16", "int8"],
    "keeps_quantised": True,
    "preload": True,
    "without_vnni": 'the option session_config = { "session.x64quantprecision" = 1 }',
    "pins": [
        {"versions": "<1.19", "install": ["numpy<2"]},
        {"versions": "<1.17", "python": "<3.12"},
        {"versions": "<1.20", "python": "<3.13"},
        {"precisions": ["fp16", "int8"], "install": ["onnx"]},
        {"precisions": ["fp16", "int8"], "versions": "<1.24", "install": ["onnx<1.18", "sympy"]},
    ],
    "options": {
        "provider": "CPUExecutionProvider",
        "provider_options": {},
        "optimization": "all",
        "session_config": {},
        "threads": 0,
        "arena": True,
        "custom_ops": [],
    },
    "choices": {"optimization": ["none", "basic", "extended", "all"]},
    "quantiser": {
        "quant_format": ["QDQ", "QOperator"],
        "activation_type": ["QInt8", "QUInt8", "QInt16", "QUInt16"],
        "weight_type": ["QInt8", "QUInt8"],
        "per_channel": "bool",
        "reduce_range": "bool",
        "calibrate_method": ["MinMax", "Entropy", "Percentile"],
        "op_types_to_quantize": "names",
        "nodes_to_quantize": "names",
        "nodes_to_exclude": "names",
        "extra_options": {
            "ActivationSymmetric": "bool",
            "ActivationRestrictedAsymmetric": "bool",
            "WeightSymmetric": "bool",
            "CalibTensorRangeSymmetric": "bool",
            "CalibMovingAverage": "bool",
            "CalibMovingAverageConstant": "fraction",
            "CalibPercentile": "percent",
            "MinimumRealRange": "number",
            "OpTypesToExcludeOutputQuantization": "names",
            "ForceQuantizeNoInputCheck": "bool",
            "MatMulConstBOnly": "bool",
            "QuantizeBias": "bool",
            "AddQDQPairToWeight": "bool",
            "DedicatedQDQPair": "bool",
            "QDQKeepRemovableActivations": "bool",
            "QDQDisableWeightAdjustForInt32Bias": "bool",
            "UseQDQContribOps": "bool",
        },
    },
    "paths": ["custom_ops"],
    "unsupported": [
        r"Could not find an implementation for (?:the node \S*:)?(?P<op>\w+)",
        r"Failed to find kernel for (?P<op>[\w.]+)",
        r"(?P<op>\w+)\(-?\d+\) is not a registered function/op",
        r"No Op registered for (?P<op>\w+)",
        r"(?P<op>Opset \d+) is under development",
        r"Unsupported model (?P<op>IR version)",
        r"NOT_IMPLEMENTED",
        r"running (?P<op>\w+) node.*(?:is not supported now|Unsupported pooling size)",
        r"running (?P<op>\w+) node.*Dilation not supported for AutoPadType",
        r"Batchwise recurrent operations \(layout == 1\) are not supported",
    ],
    "out_of_memory": [r"Failed to allocate memory"],
}

_HALF_SCALES = 19  # The first opset in which a quantiser's scale may be fp16.
_CPU = "CPUExecutionProvider"
# A node's field 4, with its length. In an attribute that is a text, and field 20 follows it.
_OP_TYPE = re.compile(rb"\x22([\x02-\x28])([A-Z]\w+)(\xa0\x01)?")
_DEVICE_LIBRARY = re.compile(
    r"/(lib(?:cuda|cudart|cudnn|nvinfer|Qnn[A-Z][a-z]+|openvino|migraphx|amdhip64)\.so[\d.]*)$",
    re.M,
)
_TELLS_PROVIDERS = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}


class Adapter(Toolchain):
    parallel = "shared"
    _profiling = False

    def describe(self) -> Mapping[str, str]:
        ort.disable_telemetry_events()
        if self.converts_only:
            return {"version": ort.__version__}
        provider, available = self.options["provider"], ort.get_available_providers()
        if provider not in available:
            raise Unavailable(f"this build has no {provider}, only {', '.join(available)}")
        os.environ.update(ort_config.provider_environment(self.options, self.precision))
        self._session_options()  # Fail early: a library that does not load is a setup error.
        return {"version": ort.__version__}

    def convert(self, job: Job) -> Any:
        if self.precision == "fp32" or job.as_given:
            return job.model
        path, self._found = job.artifact(".onnx"), Findings()
        _check_convertible(job, self.precision)
        if self.precision == "fp16":
            return _to_fp16(job, path)
        given = self.options.get("quantiser", {})
        settings = ort_config.quantiser_settings(self.options["provider"], given)
        self._found = _quantize_static.quantise(job, settings, _feeds, path)
        return path

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        if self.precision == "fp32" or job.as_given:
            return Findings()
        return replace(self._found, precisions=_precisions(artifact))

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        provider = self.options["provider"]
        found = Findings(
            device=provider.replace("ExecutionProvider", ""),
            notes=ort_config.reduced_modes(self.options) if self.precision == "fp32" else None,
        )
        if provider == _CPU:
            ops = self._optimised(job) if job.asks_optimised else None
            return replace(found, optimised_ops=ops)
        found = replace(found, loaded=_libraries_and_driver())
        if not _TELLS_PROVIDERS:
            return found
        parts = loaded.get_provider_graph_assignment_info()
        self._check_providers({part.ep_name for part in parts})
        on_cpu = [node for part in parts if part.ep_name == _CPU for node in part.get_nodes()]
        return replace(found, cpu_ops=sorted(node.op_type for node in on_cpu))

    def _optimised(self, job: Job) -> list[str] | None:
        """From a session of its own, since one that saves its graph does not run as others do."""
        options = self._session_options()
        options.optimized_model_filepath = path = os.path.join(job.folder, "optimised.onnx")
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            ort.InferenceSession(self._artifact, options, providers=[_CPU])
        except Exception:  # Not every graph can be saved.
            return None
        with open(path, "rb") as file:  # Without the onnx package, which it may not have.
            found = _OP_TYPE.findall(file.read())
        ops = (
            op[: size[0]] for size, op, attribute in found if len(op) >= size[0] and not attribute
        )
        return sorted({op.decode() for op in ops})

    def _check_providers(self, used: set[str]) -> None:
        """Raise Unsupported if all nodes ran on the CPU. A provider may start but take no node."""
        if used == {_CPU}:
            raise Unsupported(f"{self.options['provider']} took no node: all ran on the CPU", "all")

    def load(self, artifact: Any, job: Job) -> Any:
        provider, self._artifact = self.options["provider"], artifact
        options = self._session_options()
        if provider != _CPU and not _TELLS_PROVIDERS:  # Use the first run's profile instead.
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(job.folder, "profile")
        self._profiling = options.enable_profiling
        session = ort.InferenceSession(
            artifact,
            options,
            providers=[provider],
            provider_options=[
                ort_config.provider_options(self.options, self.precision, ort.__version__)
            ],
        )
        # By default a failing provider falls back to the CPU, and would then appear to pass.
        session.disable_fallback()
        if provider not in session.get_providers():
            raise Unavailable(f"{provider} did not start, and onnxruntime fell back to the CPU")
        return session

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        return list(self.prepare(loaded, inputs, job)())

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        infer = self._inference(loaded, inputs, job)
        if self._profiling:
            infer()
            self._profiling = False
            with open(loaded.end_profiling(), encoding="utf-8", errors="replace") as profile:
                self._check_providers(set(re.findall(r'"provider" *: *"(\w+)"', profile.read())))
        return infer

    def _inference(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        inputs = _feeds(loaded, inputs, job)
        slots = [slot.name for slot in loaded.get_outputs()]
        names = [slots[n] for n in job.place(job.outputs, [[s] for s in slots]) if n is not None]
        narrow = [port.dtype for port in (*job.inputs, *job.outputs) if port.dtype in NARROW_BITS]
        if not narrow:
            return partial(loaded.run, names, inputs)
        if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):  # Before 1.20.
            raise Unsupported(f"its Python interface cannot carry {narrow[0]}", narrow[0])
        feeds = {name: _to_ort(value) for name, value in inputs.items()}
        return lambda: list(map(_from_ort, loaded.run_with_ort_values(names, feeds)))

    def _session_options(self) -> Any:
        options = ort.SessionOptions()
        level = _LEVELS[self.options["optimization"]]
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        options.intra_op_num_threads = self.options["threads"]
        options.enable_cpu_mem_arena = self.options["arena"]
        if self.options["provider"] != _CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # Threads that spin while they wait only save time, and take a core from nngate's own work.
        entries = {} if self.is_timed else {"session.intra_op.allow_spinning": "0"}
        entries.update(ort_config.session_entries(self.options["session_config"]))
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        for library in self.options["custom_ops"]:
            options.register_custom_ops_library(library)
        return options


def _libraries_and_driver() -> dict[str, str]:
    """The device's libraries that this process has loaded, by their files' versioned names."""
    found = {}
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        found["library"] = ", ".join(sorted(set(_DEVICE_LIBRARY.findall(maps.read()))))
    if "libcuda" in found.get("library", ""):
        with contextlib.suppress(OSError), open("/sys/module/nvidia/version") as file:
            found["driver"] = file.read().strip()
    return {name: text for name, text in found.items() if text}


def _feeds(session: Any, inputs: Mapping[str, Value], job: Job) -> dict[str, Value]:
    slots = [slot.name for slot in session.get_inputs()]
    into = job.place(job.inputs, [[slot] for slot in slots])
    return {slots[n]: value for n, value in zip(into, inputs.values()) if n is not None}


def _check_convertible(job: Job, precision: str) -> None:
    """Its tools would write scales in fp16 all the same, and the model would not load."""
    import onnx

    model = onnx.load(job.model, load_external_data=False)
    opset = max(
        (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0
    )
    other = {"fp16": "int8", "int8": "fp16"}[precision]
    if opset < _HALF_SCALES and other in _precisions(job.model):
        words = f"a model in {other} needs opset {_HALF_SCALES} for {precision}, and has {opset}"
        raise Unsupported(words, f"{other} in {precision}")


def _to_fp16(job: Job, path: str) -> str:
    """Return the model in fp16. One whose weights are so already is not converted again."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    # Shapes are inferred before any external weights are loaded, as that takes less than 2 GiB.
    model = onnx.load(job.model, load_external_data=False)
    sizes = [(np.prod(each.dims), each.data_type) for each in model.graph.initializer]
    if sizes and max(sizes)[1] == onnx.TensorProto.FLOAT16:
        return job.model
    model = onnx.shape_inference.infer_shapes(model)
    onnx.load_external_data_for_model(model, os.path.dirname(job.model))
    halved = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True)
    large = sum(len(each.raw_data) for each in halved.graph.initializer) > 2**30
    onnx.save(halved, path, save_as_external_data=large, location="artifact.data")
    return path


def _precisions(path: str) -> list[str]:
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    attributes = [(node.op_type, each) for node in graph.node for each in node.attribute]
    # A model with only integer inputs needs no Cast to fp16, so its constants count too.
    types = {each.i for op, each in attributes if (op, each.name) == ("Cast", "to")}
    types |= {each.t.data_type for _, each in attributes}
    types |= {tensor.data_type for tensor in graph.initializer}
    quantised = any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in graph.node)
    return ["fp16"] * (onnx_types.NUMBERS["float16"] in types) + ["int8"] * quantised


def _to_ort(value: Any) -> Any:
    kind = type_name(value)
    if kind in ("string", "sequence", "none"):
        raise Unsupported(f"its Python interface cannot carry a {kind} beside narrow types", kind)
    if not isinstance(value, Narrow):
        return ort.OrtValue.ortvalue_from_numpy(value)
    # onnxruntime takes the shape from the array, and reads packed elements from its start.
    carrier, packed = np.zeros_like(value.codes), value.packed()
    carrier.reshape(-1).view(np.uint8)[: packed.size] = packed
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(carrier, onnx_types.NUMBERS[kind])


def _from_ort(value: Any) -> Any:
    dtype = onnx_types.NAMES[value.element_type()]
    if dtype not in NARROW_BITS:
        return value.numpy().copy()
    shape = tuple(value.shape())
    size = (int(np.prod(shape)) * NARROW_BITS[dtype] + 7) // 8
    return Narrow.unpacked(dtype, shape, ctypes.string_at(value.data_ptr(), size))
