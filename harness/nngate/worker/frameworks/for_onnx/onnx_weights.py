"""Keeps a model's large weights out of onnx's own tools, which take less than 2 GiB."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnx
from onnx import helper

_SMALL = 1024  # Values. Shape inference may need to read a constant of up to this size.
_LARGEST_MESSAGE = 2**31 - 2**24


def is_small(tensor: Any) -> bool:
    return bool(np.prod(tensor.dims) <= _SMALL and tensor.data_location != tensor.EXTERNAL)


def take_out(graph: Any) -> list[Any]:
    """Declare the large constants as inputs, and return them."""
    declared, taken = {info.name for info in graph.input}, []
    for position in reversed(range(len(graph.initializer))):
        if not is_small(graph.initializer[position]):
            tensor = graph.initializer[position]
            if tensor.name not in declared:
                info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                graph.input.append(info)
            taken.append(tensor)
            del graph.initializer[position]
    return taken


def save(model: Any, path: str) -> list[str]:
    """Write the model. Returns the name of the file beside it, if its weights need one."""
    size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    apart, name = size > _LARGEST_MESSAGE, f"{os.path.basename(path)}.data"
    onnx.save(model, path, save_as_external_data=apart, location=name)
    return [name] * apart
