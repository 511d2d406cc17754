"""Takes ONNX's own node cases from the installed onnx package."""

from __future__ import annotations

import json
import os
import warnings
from typing import Any

import numpy as np
import onnx

from nngate.worker import wire
from nngate.worker.frameworks.for_onnx.onnx_read import as_declared, describe, to_value, value_range
from nngate.worker.values import NARROW_BITS, type_name


def write_node_cases(folder: str) -> None:
    """Write `cases.bin`, with a frame for each case, and `index.json`, with their offsets."""
    index = []
    with open(os.path.join(folder, "cases.bin"), "wb") as pack:
        for case in sorted(_generate(), key=lambda case: str(case.name)):
            facts = describe(case.model, {})
            frame = wire.encode(_record(case, facts))
            entry = {"name": case.name, "ops": facts["ops"], "opset": facts["opset"]}
            entry["floats"] = all(
                port["dtype"] == "float32" for port in facts["inputs"][:1] + facts["outputs"]
            )
            index.append({**entry, "offset": pack.tell(), "size": len(frame)})
            pack.write(frame)
    with open(os.path.join(folder, "index.json"), "w") as file:
        json.dump(index, file)


def _generate() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    # Some generators draw from an unseeded source. A failure has to repeat on another machine.
    unseeded: Any = np.random.default_rng
    vars(np.random)["default_rng"] = lambda seed=0: unseeded(seed)
    np.random.seed(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(collect_testcases(None))
    finally:
        vars(np.random)["default_rng"] = unseeded


def _record(case: Any, facts: dict[str, Any]) -> dict[str, Any]:
    ((given, wanted),) = case.data_sets
    try:
        onnx.checker.check_model(case.model)
        inputs, expected = _named(facts["inputs"], given), _named(facts["outputs"], wanted)
    except Exception as error:
        return {"invalid": str(error)}
    facts = describe(case.model, inputs)
    if set(facts["ops"]) <= {"Cast", "CastLike"}:
        facts["random"] = _undefined_casts(inputs, expected)
    return {
        "model": case.model.SerializeToString(),
        "facts": facts,
        "relative_only": case.atol == 0,
        "inputs": inputs,
        "expected": expected,
    }


def _undefined_casts(inputs: dict[str, Any], expected: dict[str, Any]) -> dict[str, Any]:
    """Return the allowed range for a cast from a float to a narrow integer type.

    The specification leaves out-of-range values undefined. The cases expect whatever ml_dtypes
    gives, so for those elements any value of the type is allowed.
    """
    given = next(iter(inputs.values()))
    ((name, wanted),) = expected.items()
    dtype = type_name(wanted)
    if (
        type_name(given) not in ("float16", "float32")
        or dtype not in NARROW_BITS
        or "int" not in dtype
    ):
        return {}
    low = 0 if dtype.startswith("u") else -(2 ** (NARROW_BITS[dtype] - 1))
    high = low + 2 ** NARROW_BITS[dtype] - 1
    whole = np.trunc(given.astype(np.float64))
    defined = (whole >= low) & (whole <= high)
    return {name: value_range(np.where(defined, whole, low), np.where(defined, whole, high))}


def _named(ports: list[dict[str, Any]], data: list[Any]) -> dict[str, Any]:
    if len(ports) != len(data):
        raise ValueError(f"it has {len(data)} values for {len(ports)} tensors")
    return {p["name"]: as_declared(to_value(d), p["dtype"]) for p, d in zip(ports, data)}
