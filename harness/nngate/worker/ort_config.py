"""onnxruntime's settings, for its adapter and for the script of a reduced model."""

from __future__ import annotations

from typing import Any, Mapping

_SWITCHES = {"true": "1", "false": "0"}
_CUDA, _TENSORRT, _QNN, _OPENVINO = (
    f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "QNN", "OpenVINO")
)
_HAS_USE_TF32 = (1, 18)  # An earlier release refuses the option.
# TensorRT takes only zero points of 0 and biases in floats. QNN's own recipe is unsigned.
_QUANTISERS: dict[str, dict[str, Any]] = {
    _TENSORRT: {"extra_options": {"ActivationSymmetric": True, "QuantizeBias": False}},
    _QNN: {"activation_type": "QUInt8", "weight_type": "QUInt8", "per_channel": False},
}
# The settings that make a provider compute floats in fewer bits than fp32 has.
_REDUCED = {
    "use_tf32": "TF32",
    "trt_fp16_enable": "fp16",
    "trt_bf16_enable": "bf16",
    "trt_int8_enable": "int8",
    "migraphx_fp16_enable": "fp16",
    "migraphx_bf16_enable": "bf16",
    "migraphx_int8_enable": "int8",
    "enable_htp_fp16_precision": "fp16",
    "AllowLowPrecisionAccumulationOnGPU": "fp16",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "bf16",
}


def session_entries(table: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Flatten a TOML table into session config entries, with booleans as "1" and "0".

    onnxruntime takes only "1" as true, and silently ignores unknown keys and values.
    """
    entries = {}
    for key, value in table.items():
        if isinstance(value, dict):  # TOML turns an unquoted dotted key into tables.
            entries.update(session_entries(value, f"{prefix}{key}."))
        else:
            entries[prefix + key] = _SWITCHES.get(str(value).lower(), str(value))
    return entries


def provider_options(options: Mapping[str, Any], precision: str, release: str) -> dict[str, Any]:
    """The user's options for the provider. For fp32, those that it needs to keep to that too."""
    provider, given = options["provider"], dict(options["provider_options"])
    if precision != "fp32":
        return given
    if provider == _CUDA and tuple(map(int, release.split(".")[:2])) >= _HAS_USE_TF32:
        return {"use_tf32": "0", **given}
    if provider == _OPENVINO and given.get("device_type", "CPU").split(".")[0] in ("CPU", "GPU"):
        return {"precision": "FP32", **given}
    return given


def provider_environment(options: Mapping[str, Any], precision: str) -> dict[str, str]:
    """TensorRT has no option for TF32, but all of NVIDIA's libraries heed a variable."""
    is_wanted = session_entries(options["provider_options"]).get("use_tf32") == "1"
    is_nvidia = options["provider"] in (_CUDA, _TENSORRT)
    return {"NVIDIA_TF32_OVERRIDE": "0"} if precision == "fp32" and is_nvidia > is_wanted else {}


def reduced_modes(options: Mapping[str, Any]) -> list[str]:
    """A note for each setting under which an fp32 model is not computed in fp32."""
    given = session_entries({**options["session_config"], **options["provider_options"]})
    if options["provider"] == _QNN and "htp" in str(given.values()).lower():
        given["enable_htp_fp16_precision"] = "1"  # That processor has no fp32.
    found = {key: kind for key, kind in _REDUCED.items() if given.get(key) == "1"}
    is_npu = "NPU" in given.get("device_type", "")
    if options["provider"] == _OPENVINO and (is_npu or given.get("precision") == "FP16"):
        found["precision"] = "fp16"
    return [f"with {key}, it computes in {kind} and not in fp32" for key, kind in found.items()]


def quantiser_settings(provider: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's settings for the quantiser, over those that the provider needs."""
    needed = _QUANTISERS.get(provider, {})
    if given.get("activation_type", "").startswith("QInt"):  # Its weights cannot be unsigned.
        needed = {key: value for key, value in needed.items() if key != "weight_type"}
    extra = {**needed.get("extra_options", {}), **given.get("extra_options", {})}
    return {**needed, **given, **({"extra_options": extra} if extra else {})}
