"""PyTorch: builds modules, opens users' files, exports them, and runs them eagerly."""

from __future__ import annotations

import collections
import copy
import os
import re
from dataclasses import replace
from typing import Any, Mapping, Sequence

import torch

from nngate.worker import wire
from nngate.worker.frameworks.for_torch import cuts_torch, torch_files, torch_network, torch_program
from nngate.worker.frameworks.for_torch.torch_calls import Calls, core_operators
from nngate.worker.frameworks.for_torch.torch_exporters import EXPORTERS
from nngate.worker.frameworks.for_torch.torch_model import (
    TorchModel,
    from_torch,
    port_of,
    to_torch,
    type_of,
    zeros,
)
from nngate.worker.values import Value

FACTS = {
    "package": "torch",
    "default_version": "2.13.0",
    "formats": ["onnx", "pt2", "torchscript", "tflite"],
    "exporters": {
        "dynamo": {"writes": "onnx", "reads": "pt2", "opset": 18, "versions": ">=2.6"},
        "torchscript": {"writes": "onnx", "reads": "torchscript", "opset": 17},
        "export": {"writes": "pt2", "reads": "pt2", "versions": ">=2.3"},
        "trace": {"writes": "torchscript", "reads": "torchscript"},
        "litert": {"writes": "tflite", "reads": "pt2", "versions": ">=2.6,<2.15"},
    },
    "preload": True,
    "pins": [
        {"versions": "<2.3", "install": ["numpy<2"], "python": "<3.12"},
        {"versions": "<2.6", "install": ["onnx==1.17.0"], "python": "<3.13"},
        {"versions": ">=2.6,<2.8", "install": ["onnx==1.18.0", "onnxscript==0.2.7"]},
        {"versions": ">=2.8,<2.9", "install": ["onnx==1.18.0", "onnxscript==0.3.2"]},
        {"versions": "<2.9", "install": ["protobuf<6"], "python": "<3.14"},
        {"versions": ">=2.9", "install": ["onnx==1.24.0", "onnxscript==0.7.2"]},
        {"exporters": ["litert"], "install": ["litert-torch==0.10.0"]},
    ],
}


_LONGEST_ERROR = 250
_MODULE = "module"  # The format of a file that says how to build a case's module.


class Adapter:
    core_operators = staticmethod(core_operators)
    nodes, values = staticmethod(cuts_torch.nodes), staticmethod(cuts_torch.values)

    def describe(self) -> dict[str, str]:
        return {"version": torch.__version__}

    def operators(self, layers: list[dict[str, Any]], opset: int | None) -> list[str]:
        model = torch_network.model_of(layers, 1)
        return sorted(set(Calls(model, model.examples).operators))

    def program_operators(self, program: dict[str, Any]) -> list[str]:
        model = torch_program.model_of(program)
        return sorted(set(Calls(model, model.examples).operators))

    def build(
        self, network: str, folder: str, format: str, batch: int, opset: int | None
    ) -> dict[str, Any]:
        return {**_written({"network": network, "batch": batch}, folder), "opset": opset}

    def write_program(self, program: dict[str, Any], folder: str, format: str) -> dict[str, Any]:
        return {**_written({"program": program}, folder), "opset": program["opset"]}

    def open(self, path: str, kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the facts of a user's file. TorchScript needs `given` tensors or shapes."""
        try:
            model = (
                torch_files.from_exported(path)
                if kind == "pt2"
                else torch_files.script_that_runs(path, given)
            )
        except torch_files.Unreadable as error:
            return {"unreadable": str(error)}
        return _facts(replace(model, outputs=torch_files.output_names(model)), path, kind)

    def cut(self, **part: Any) -> dict[str, Any]:
        facts = self.open(cuts_torch.write(**part), "pt2", {})
        fed = (port["name"] for port in facts["inputs"])
        return {**facts, "renamed": dict(zip(part["inputs"], fed))}

    def size_hints(self, model: str) -> dict[str, Any]:
        """The sizes of a .pt2's own examples, which are known to meet its guards."""
        loaded = torch_files.from_exported(model)
        pairs = zip(loaded.inputs, loaded.examples)
        sides = (pair for port, x in pairs for pair in zip(port["shape"], x.shape))
        return {"fixed": {side: size for side, size in sides if isinstance(side, str)}}

    def input_uses(self, model: str, format: str, inputs: list[dict[str, Any]]) -> list[Any]:
        examples = _zeros(inputs)
        return Calls(_load(model, format, examples), list(examples.values())).uses()

    def export(self, facts: dict[str, Any], folder: str, format: str) -> dict[str, Any]:
        """Write the model with the exporter that `facts` names, and return its path."""
        model = _load(facts["path"], facts["format"], _zeros(facts["inputs"]))
        model = replace(model, outputs=[port["name"] for port in facts["outputs"]])
        if model.stored is not None:
            examples = list(_zeros(facts["inputs"]).values())
            pairs = zip(model.examples, examples)  # Its own are known to be valid.
            examples = [own if own.shape == other.shape else other for own, other in pairs]
            model = replace(model, inputs=facts["inputs"], examples=examples)
        path = os.path.join(folder, f"model.{format}")
        try:
            with torch.no_grad():
                EXPORTERS[facts["exporter"]](model, path, facts["opset"])
        except Exception as error:
            raise RuntimeError(_first_cause(error)) from error
        return {"path": path}

    def evaluate(
        self, model: str, format: str, inputs: dict[str, Value], doubled: bool = False
    ) -> list[Value]:
        """Run it eagerly. If `doubled`, floats are float64, which has kernels of its own."""
        tensors = {name: to_torch(value) for name, value in inputs.items()}
        loaded, fed = _load(model, format, tensors), list(tensors.values())
        results = loaded.run(fed)
        if doubled:
            loaded = replace(loaded, module=copy.deepcopy(loaded.module).double())
            wide = loaded.run([x.double() if x.is_floating_point() else x for x in fed])
            results = [each.to(own.dtype) for each, own in zip(wide, results)]
        return list(map(from_torch, results))


def _first_cause(error: BaseException) -> str:
    """The exporters wrap an error in pages of advice, and print the graph after it.

    Places in source files are left out, so that the words are the same on every machine.
    """
    while error.__cause__:
        error = error.__cause__
    line = re.sub(r"\S*/\S+\.py\S*", "", str(error).strip().partition("\n")[0])
    return line[:_LONGEST_ERROR] or type(error).__name__


def _zeros(ports: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {port["name"]: zeros(port["dtype"], port["shape"]) for port in ports}


def _load(path: str, format: str, examples: Mapping[str, Any]) -> TorchModel:
    if format != _MODULE:
        return torch_files.load(path, format, examples)
    how = _read(path)
    if "program" in how:
        return torch_program.model_of(how["program"])
    return torch_network.model_of(_read(how["network"]), how["batch"])


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        return wire.decode(file.read())


def _written(how: Mapping[str, Any], folder: str) -> dict[str, Any]:
    path = os.path.join(folder, f"model.{_MODULE}")
    with open(path, "wb") as file:
        file.write(wire.encode(how))
    return _facts(_load(path, _MODULE, {}), path, _MODULE)


def _facts(model: TorchModel, path: str, format: str) -> dict[str, Any]:
    calls = Calls(model, model.examples)
    outputs = list(map(port_of, model.outputs, calls.results))
    for port in outputs:  # A size may depend on the inputs' sizes, or on their values.
        port["shape"] = [None] * len(port["shape"])
    again = model.run(model.examples) if calls.draws and format != _MODULE else calls.results
    drawn = (not _same(*pair) for pair in zip(calls.results, again))
    held = (*model.module.parameters(), *model.examples, *calls.results)
    return {
        "path": path,
        "format": format,
        "inputs": list(model.inputs),
        "outputs": outputs,
        "ops": sorted(set(calls.operators)),
        "counts": dict(collections.Counter(calls.operators)),
        "types": sorted(set(map(type_of, held))),
        "random": {name: None for name, is_drawn in zip(model.outputs, drawn) if is_drawn},
    }


def _same(one: Any, other: Any) -> bool:
    return one is other or wire.encode(from_torch(one)) == wire.encode(from_torch(other))
