"""NNCF, which is OpenVINO's quantiser. Its imports are late, since only int8 has it installed."""

from __future__ import annotations

import re
from typing import Any, Callable, Mapping

from nngate.worker.adapter import Findings, Job, Unavailable
from nngate.worker.names import unmatched
from nngate.worker.scheme import Scheme

# The ONNX front end splits a node with a bias. The Add keeps the node's name.
_PRODUCT = "/WithoutBiases"
_ESTIMATOR = "activations_range_estimator_params"
_CALIBRATIONS = {"MINMAX": "minmax", "HISTOGRAM": "minmax", "MEAN_QUANTILE": "percentile"}


def quantise(
    model: Any, job: Job, settings: Mapping[str, Any], by_slot: Callable[..., Any]
) -> tuple[Any, Findings]:
    """Return the quantised model. `by_slot(model, values, job)` places a sample's inputs."""
    import nncf

    notes = []
    if "model_type" not in settings and _has_attention(model):
        # With the settings for a CNN, NNCF quantises masks and normalisations, and ruins it.
        settings = {**settings, "model_type": "transformer"}
        notes = ["the model has attention, so NNCF was given model_type = 'transformer'"]
    settings = {key: value for key, value in settings.items() if value != "default"}
    if "smooth_quant_alphas" in settings.get("advanced_parameters", {}) and (
        "model_type" not in settings
    ):
        raise Unavailable("smooth_quant_alphas has no effect without model_type = 'transformer'")
    try:
        arguments = _arguments(settings)
    except (AttributeError, TypeError, ValueError) as error:
        raise Unavailable(f"NNCF {nncf.__version__} refuses the settings: {error}") from error
    in_float, unapplied = _ignored(model, settings.get("ignored_scope", {}))
    data = nncf.Dataset(job.calibration, lambda x: by_slot(model, list(x.values()), job))
    try:
        quantised = nncf.quantize(model, data, subset_size=len(job.calibration), **arguments)
    except Exception as error:
        if settings and "incompatible with HW capabilities" in str(error):
            raise Unavailable(f"NNCF {nncf.__version__} refuses the settings: {error}") from error
        raise
    scheme = _scheme(settings, in_float)
    return quantised, Findings(scheme=scheme, unapplied=unapplied, notes=notes)


def _has_attention(model: Any) -> bool:
    """Whether a softmax of a product goes into another product, or one operator does all that."""
    ops = model.get_ops()
    return any(op.get_type_name() == "ScaledDotProductAttention" for op in ops) or any(
        op.get_type_name() == "Softmax"
        and _is_near_a_product(op, _writers)
        and _is_near_a_product(op, _readers)
        for op in ops
    )


def _is_near_a_product(op: Any, neighbours: Callable[[Any], list[Any]], depth: int = 6) -> bool:
    return op.get_type_name() in ("MatMul", "Einsum") or (
        depth > 0
        and any(_is_near_a_product(each, neighbours, depth - 1) for each in neighbours(op))
    )


def _writers(op: Any) -> list[Any]:
    return [value.get_node() for value in op.input_values()]


def _readers(op: Any) -> list[Any]:
    return [port.get_node() for value in op.outputs() for port in value.get_target_inputs()]


def _arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    import nncf
    from nncf.quantization import advanced_parameters as advanced
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    def made(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: makers[key](value) if key in makers else value for key, value in table.items()}

    makers: dict[str, Callable[[Any], Any]] = {
        "preset": nncf.QuantizationPreset,
        "model_type": nncf.ModelType,
        "target_device": nncf.TargetDevice,
        # NNCF's own check raises an error, which would be blamed on it.
        "ignored_scope": lambda table: nncf.IgnoredScope(**{**table, "validate": False}),
        "advanced_parameters": lambda table: advanced.AdvancedQuantizationParameters(**made(table)),
        "overflow_fix": advanced.OverflowFix,
        "activations_quantization_params": lambda table: advanced.QuantizationParameters(**table),
        "weights_quantization_params": lambda table: advanced.QuantizationParameters(**table),
        _ESTIMATOR: lambda name: getattr(RangeEstimatorParametersSet, name),
        "smooth_quant_alphas": lambda table: advanced.AdvancedSmoothQuantParameters(**table),
    }
    return made(settings)


def _ignored(model: Any, scope: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Return the names of the ignored nodes and their outputs, and the rules that miss."""
    if not scope:
        return [], []
    ops = {op.get_friendly_name(): op for op in model.get_ops()}
    names, kinds = scope.get("names", ()), scope.get("types", ())
    missed = unmatched("ignored_scope.names", names, ops, "node of OpenVINO's model")
    present = {op.get_type_name() for op in ops.values()}
    missed += unmatched("ignored_scope.types", kinds, present, "operator of OpenVINO's model")
    ignored = {name for name, op in ops.items() if name in names or op.get_type_name() in kinds}
    for pattern in scope.get("patterns", ()):
        matches = set(filter(re.compile(pattern).match, ops))
        ignored |= matches
        if not matches:
            missed.append(f"ignored_scope.patterns has {pattern!r}, which matches no node")

    biases = {name for name in ignored if name + _PRODUCT in ops.keys() - ignored}
    missed += [
        f"ignored_scope.names has {name!r}, which only adds the bias: add {name + _PRODUCT!r}"
        for name in names
        if name in biases
    ]
    whole = {re.sub(f"{_PRODUCT}$", "", name) for name in ignored - biases} & ops.keys()
    outputs = {each for name in whole for end in ops[name].outputs() for each in end.get_names()}
    return sorted(whole | outputs), missed if scope.get("validate", True) else []


def _scheme(settings: Mapping[str, Any], in_float: list[str]) -> Scheme:
    advanced = settings.get("advanced_parameters", {})
    activations = advanced.get("activations_quantization_params", {})
    transformer = settings.get("model_type") == "transformer"
    preset = settings.get("preset", "mixed" if transformer else "performance")
    mode = activations.get("mode", "asymmetric" if preset == "mixed" else "symmetric")
    bits = activations.get("num_bits", 8)
    overflow_fix = advanced.get("overflow_fix", "first_layer_only" if bits == 8 else "disable")
    estimator = advanced.get(_ESTIMATOR, "MEAN_MINMAX")
    alpha = advanced.get("smooth_quant_alphas", {}).get("matmul", 0.95)  # Below 0, it is off.
    return Scheme(
        activations="symmetric-or-unsigned" if mode == "symmetric" else mode,
        activation_bits=bits,
        weight_bits=7 if overflow_fix == "enable" else 8,
        first_weight_bits=7 if overflow_fix == "first_layer_only" else None,
        per_channel=advanced.get("weights_quantization_params", {}).get("per_channel", True),
        calibration=_CALIBRATIONS.get(estimator, "mean"),
        percentile=99.99 if estimator == "MEAN_QUANTILE" else Scheme.percentile,
        only_products=transformer,
        smoothing=min(max(alpha, 0), 1) * transformer,
        float_nodes=list(map(re.escape, in_float)),
        approximate=estimator not in ("MINMAX", "MEAN_MINMAX"),
    )
