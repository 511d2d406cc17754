"""Builds an op case's module, from ATen operators."""

from __future__ import annotations

from typing import Any, Mapping

import torch

from nngate.worker.frameworks.for_torch.torch_model import TorchModel, to_torch


def model_of(program: Mapping[str, Any]) -> TorchModel:
    inputs = [
        {key: each[key] for key in ("name", "dtype", "shape")}
        for each in program["data"]
        if each["value"] is None
    ]
    examples = [to_torch(program["examples"][port["name"]]) for port in inputs]
    return TorchModel(_Program(program).eval(), inputs, examples, program["outputs"])


class _Program(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, program: Mapping[str, Any]) -> None:
        super().__init__()
        self._steps, self._outputs = program["steps"], program["outputs"]
        self._inputs = [each["name"] for each in program["data"] if each["value"] is None]
        for each in program["data"]:
            if each["value"] is not None:
                self.register_buffer(each["name"], to_torch(each["value"]))

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        known = dict(zip(self._inputs, inputs))

        def resolved(argument: Any) -> Any:
            if isinstance(argument, list):
                return [resolved(item) for item in argument]
            if not isinstance(argument, dict):
                return argument
            name = argument["tensor"]
            return known[name] if name in known else getattr(self, name)

        for step in self._steps:
            keywords = {name: resolved(value) for name, value in step["keywords"].items()}
            if "dtype" in keywords:
                keywords["dtype"] = getattr(torch, keywords["dtype"])
            operator = getattr(torch.ops.aten, step["op"].partition(".")[2])
            result = operator(*resolved(step["operands"]), **keywords)
            results = result if isinstance(result, (list, tuple)) else [result]
            known.update(zip(step["outputs"], results))
        return tuple(known[name] for name in self._outputs)
