"""A PyTorch model with plain tensors as its inputs and outputs, wherever it comes from."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import numpy as np
import torch

from nngate.worker.values import Narrow, Value


@dataclass
class TorchModel:
    module: Any  # Takes the inputs in their order, and returns a tuple of tensors.
    inputs: Sequence[dict[str, Any]]  # Each has a name, a dtype and a shape.
    examples: Sequence[Any]  # Valid inputs, for tracing.
    outputs: Sequence[str]
    stored: Any = None  # The ExportedProgram or the ScriptModule, if it was read from a file.

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run it eagerly. Neither the inputs nor the model are changed by that."""
        with unchanged(self.module):
            return [each.clone() for each in self.module(*(x.clone() for x in inputs))]


@contextlib.contextmanager
def unchanged(module: Any) -> Iterator[None]:
    """For inference. It undoes what a run leaves in the module's buffers, such as a cache."""
    before = [(buffer, buffer.clone()) for buffer in module.buffers()]
    with torch.no_grad():
        try:
            yield
        finally:
            for buffer, values in before:
                buffer.copy_(values)


def type_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def port_of(name: str, tensor: Any) -> dict[str, Any]:
    """An input or output like this tensor. A symbolic dimension goes by its name."""
    shape = [side if isinstance(side, int) else str(side) for side in tensor.shape]
    return {"name": name, "dtype": type_of(tensor), "shape": shape}


def to_torch(value: Any) -> Any:
    if isinstance(value, Narrow):
        signed = value.codes.view(f"i{value.codes.itemsize}")
        return torch.from_numpy(np.array(signed)).view(getattr(torch, value.dtype))
    return torch.from_numpy(np.array(value))


def from_torch(tensor: Any) -> Value:
    tensor = tensor.detach().resolve_conj().contiguous()
    if tensor.dtype == torch.bfloat16:
        return Narrow("bfloat16", tensor.view(torch.int16).numpy().view(np.uint16))
    return np.array((tensor.dequantize() if tensor.is_quantized else tensor).numpy())


def zeros(dtype: str, shape: Sequence[Any]) -> Any:
    """An example input. Zero is an index into any table, and 2 is a size that stays open."""
    sides = [side if isinstance(side, int) else 2 for side in shape]
    return torch.zeros(sides, dtype=getattr(torch, dtype))
