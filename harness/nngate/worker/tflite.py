"""Reads and runs .tflite models, through LiteRT's interpreter or the one inside TensorFlow."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from nngate.worker.values import Value


def slots(interpreter: Any, side: str) -> list[list[str]]:
    """Return two names for each `input` or `output` tensor: the signature's, then its own."""
    keys: dict[int, list[str]] = {}  # Outputs with the same values may share a tensor.
    # TensorFlow 1 has no signatures, and the public call for them gives no tensor numbers.
    signatures: Any = getattr(interpreter, "_get_full_signature_list", dict)()
    for signature in list(signatures.values())[:1]:
        for key, index in signature[f"{side}s"].items():
            keys.setdefault(index, []).append(key)
    details = getattr(interpreter, f"get_{side}_details")()
    return [[(keys.get(each["index"]) or [each["name"]]).pop(), each["name"]] for each in details]


def allocate(interpreter: Any, shapes: Mapping[int, Sequence[Any]]) -> None:
    """Give the inputs their shapes, which are keyed by position, and allocate all tensors."""
    details = interpreter.get_input_details()
    for position, shape in shapes.items():
        if list(details[position]["shape"]) != list(shape):
            interpreter.resize_tensor_input(details[position]["index"], np.array(shape, np.int32))
    interpreter.allocate_tensors()


def infer(interpreter: Any, feeds: Mapping[int, Any]) -> list[Value]:
    """Run on `feeds`, keyed by input position. Return the outputs in the file's order."""
    allocate(interpreter, {position: value.shape for position, value in feeds.items()})
    details = interpreter.get_input_details()
    for position, value in feeds.items():
        interpreter.set_tensor(details[position]["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def precisions(interpreter: Any) -> list[str]:
    return sorted(set(filter(None, map(precision_of, interpreter.get_tensor_details()))))


def precision_of(detail: dict[str, Any]) -> str:
    """Return "fp16" or "int8" for a tensor in that precision, and otherwise ""."""
    if detail["dtype"] == np.float16:
        return "fp16"
    scales = detail.get("quantization_parameters", {}).get("scales", ())
    quantised = np.dtype(detail["dtype"]).itemsize == 1 and (
        len(scales) or detail["quantization"][0]
    )
    return "int8" if quantised else ""
