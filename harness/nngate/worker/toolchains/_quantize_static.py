"""onnxruntime's static quantiser. Its imports are late, since only int8 has onnx installed."""

from __future__ import annotations

import json
import os
import re
import types
from pathlib import Path
from typing import Any, Callable, Mapping

import onnxruntime as ort

from nngate.worker.adapter import Findings, Job, Unavailable
from nngate.worker.names import unmatched
from nngate.worker.scheme import Scheme

_ENUMS = {
    "quant_format": "QuantFormat",
    "activation_type": "QuantType",
    "weight_type": "QuantType",
    "calibrate_method": "CalibrationMethod",
}
# The extra options that it ignores, unless another setting has this value.
_NEEDS = {
    "ActivationRestrictedAsymmetric": ("activation_type", "QUInt8"),
    "CalibMovingAverage": ("calibrate_method", "MinMax"),
    "CalibMovingAverageConstant": ("CalibMovingAverage", True),
    "CalibPercentile": ("calibrate_method", "Percentile"),
}
_PER_CHANNEL_OPSET = 13  # The first in which DequantizeLinear has an axis.


def quantise(
    job: Job, settings: Mapping[str, Any], feeds: Callable[..., Any], path: str
) -> Findings:
    """Write the quantised model. `feeds(session, sample, job)` names a sample's inputs."""
    import onnx
    from onnxruntime import quantization

    arguments = _arguments(settings, quantization)
    source, external = _with_its_data(job)
    # As its manual asks: fold BatchNormalization and the constants first.
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = folded = os.path.join(job.folder, "folded.onnx")
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    model = onnx.load(folded, load_external_data=False)
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    has_axis = opset >= _PER_CHANNEL_OPSET or settings.get("quant_format") == "QOperator"
    arguments["per_channel"] = has_axis and settings.get("per_channel", True)
    samples = (feeds(session, sample, job) for sample in job.calibration)
    reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
    quantization.quantize_static(
        folded, path, reader, use_external_data_format=external, **arguments
    )

    unapplied = _unmatched(settings, model.graph.node)
    if settings.get("per_channel") and not has_axis:
        unapplied.append(f"per_channel needs opset {_PER_CHANNEL_OPSET}, and the model has {opset}")
    scheme = _scheme({**settings, "per_channel": arguments["per_channel"]}, model.graph.node)
    return Findings(scheme=scheme, unapplied=unapplied)


def _arguments(settings: Mapping[str, Any], quantization: Any) -> dict[str, Any]:
    """The arguments of `quantize_static`. Raises Unavailable if this release refuses them."""
    arguments = dict(settings)
    release = f"onnxruntime {ort.__version__}"
    for key in _ENUMS.keys() & settings.keys():
        members = getattr(quantization, _ENUMS[key]).__members__
        if settings[key] not in members:
            raise Unavailable(f"{release} has no {key} {settings[key]}")
        arguments[key] = members[settings[key]]
    every = {"calibrate_method": "MinMax", **settings, **settings.get("extra_options", {})}
    for key, (other, value) in _NEEDS.items():
        if every.get(key) and every.get(other) != value:
            raise Unavailable(f"{key} has no effect without {other} = {json.dumps(value)}")
    if "extra_options" in settings:
        # It ignores an option that it does not know, and has no list of those that it does.
        files = Path(quantization.__file__).parent.rglob("*.py")
        source = "".join(file.read_text(encoding="utf-8") for file in files)
        for key in settings["extra_options"]:
            if f'"{key}"' not in source:
                raise Unavailable(f"{release} has no {key} among its extra_options")
    from onnxruntime.quantization.quantize import check_static_quant_arguments

    try:
        check_static_quant_arguments(
            arguments.get("quant_format", quantization.QuantFormat.QDQ),
            arguments.get("activation_type", quantization.QuantType.QInt8),
            arguments.get("weight_type", quantization.QuantType.QInt8),
        )
    except ValueError as error:
        raise Unavailable(f"the quantiser's settings are refused: {error}") from error
    return arguments


def _with_its_data(job: Job) -> tuple[str, bool]:
    """Return the model's path, and whether it has external data.

    The folded model names the same data files, so they are copied to the folder where it will lie.
    """
    import onnx
    from onnx.external_data_helper import _get_all_tensors, uses_external_data

    model = onnx.load(job.model, load_external_data=False)
    if not any(map(uses_external_data, _get_all_tensors(model))):
        return job.model, False
    copy = os.path.join(job.folder, "float.onnx")
    onnx.save(onnx.load(job.model), copy, save_as_external_data=True, location="float.data")
    return copy, True


def _unmatched(settings: Mapping[str, Any], nodes: Any) -> list[str]:
    import onnx

    names, found = {node.name for node in nodes}, []
    for key in ("nodes_to_quantize", "nodes_to_exclude"):
        found += unmatched(key, settings.get(key, ()), names, "node of the folded model")
    every = {**settings, **settings.get("extra_options", {})}
    for key in filter(every.get, ("op_types_to_quantize", "OpTypesToExcludeOutputQuantization")):
        ops = {each.name for each in onnx.defs.get_all_schemas()} | {n.op_type for n in nodes}
        found += unmatched(key, every[key], ops, "operator")
    return found


def _scheme(settings: Mapping[str, Any], nodes: Any) -> Scheme:
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

    extra, method = settings.get("extra_options", {}), settings.get("calibrate_method", "MinMax")
    activations = "asymmetric"
    # With Percentile, the second option only takes the percentile of absolute values.
    if extra.get("ActivationSymmetric") or (
        extra.get("CalibTensorRangeSymmetric") and method != "Percentile"
    ):
        activations = "symmetric"
    elif extra.get("ActivationRestrictedAsymmetric"):
        activations = "symmetric-or-unsigned"
    averaged = extra.get("CalibMovingAverage", False)
    bits = 16 if settings.get("activation_type", "").endswith("16") else 8

    ops = set(settings.get("op_types_to_quantize") or {*QDQRegistry, *QLinearOpsRegistry})
    if settings.get("quant_format") == "QOperator":
        ops &= set(QLinearOpsRegistry)
    chosen, excluded = settings.get("nodes_to_quantize"), settings.get("nodes_to_exclude", ())
    left = [n for n in nodes if n.name in excluded or (chosen and n.name not in chosen)]
    return Scheme(
        activations=activations,
        activation_bits=bits,
        weight_bits=7 if settings.get("reduce_range") else 8,
        per_channel=settings["per_channel"],
        calibration="percentile" if method == "Percentile" else "mean" if averaged else "minmax",
        percentile=extra.get("CalibPercentile", Scheme.percentile),
        # A folded node has the name of the first node in it, and the outputs of the last.
        float_nodes=[re.escape(name) for n in left for name in (n.name, *n.output) if name],
        float_ops=sorted({node.op_type for node in nodes} - ops),
        approximate=bool(
            method == "Entropy"
            or averaged
            or extra.get("MinimumRealRange")
            or (method == "Percentile" and bits > 8)  # Its histogram has only 2048 bins.
        ),
    )
