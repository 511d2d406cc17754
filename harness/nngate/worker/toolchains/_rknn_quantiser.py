"""The settings of RKNN's quantiser, and the file that lies between its two hybrid steps."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from nngate.worker.adapter import Findings, Unavailable
from nngate.worker.names import unmatched
from nngate.worker.scheme import Scheme

_LAYERS = "custom_quantize_layers"
_FOR_THE_BUILD = ("auto_hybrid", _LAYERS)
_CFG = ".quantization.cfg"


def config(given: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `RKNN.config`, from the options `config` and `quantiser`."""
    twice = sorted(given.keys() & settings.keys())
    if twice:
        raise Unavailable(f"{twice[0]} is set both in `config` and in `quantiser`")
    if settings.get("auto_hybrid") and _LAYERS in settings:
        raise Unavailable(f"give auto_hybrid or {_LAYERS}, not both")
    for key in settings:
        if key.startswith("auto_hybrid_") and not settings.get("auto_hybrid"):
            raise Unavailable(f"{key} has no effect without auto_hybrid = true")
    return {**given, **{key: value for key, value in settings.items() if key not in _FOR_THE_BUILD}}


def scheme(config: Mapping[str, Any]) -> Scheme:
    bits = re.match(r"w(\d+)a(\d+)", config.get("quantized_dtype", ""))
    weights, activations = map(int, bits.groups()) if bits else (8, 8)
    fixed_point = config.get("quantized_dtype", "").endswith("dfp")  # Scales are powers of two.
    return Scheme(
        activations="symmetric" if fixed_point else "asymmetric",
        activation_bits=activations,
        weight_bits=weights,
        per_channel=config.get("quantized_method") != "layer" and not fixed_point,
        # In w8a16 and w4a16, the activations are fp16.
        approximate=config.get("quantized_algorithm", "normal") != "normal" or activations == 16,
    )


def keep_in_float(names: list[str], plain: Scheme) -> tuple[list[str], Findings]:
    """List the layers in the file that step 1 wrote here. Returns the arguments of step 2."""
    from ruamel.yaml import YAML

    (file,) = Path().glob(f"*{_CFG}")
    yaml = YAML()
    content = yaml.load(file)
    known = content["quantize_parameters"]
    # An input or an output of the model has a second entry, for its quantised side.
    layers = [each for name in names for each in (name, f"{name}_int8") if each in known]
    content[_LAYERS] = {**(content[_LAYERS] or {}), **dict.fromkeys(layers, "float16")}
    yaml.dump(content, file)
    stem = file.name[: -len(_CFG)]
    return [f"{stem}.model", f"{stem}.data", file.name], Findings(
        scheme=replace(plain, float_nodes=[re.escape(name) for name in names if name in known]),
        unapplied=unmatched(_LAYERS, names, known, "tensor of RKNN's optimised model"),
    )
