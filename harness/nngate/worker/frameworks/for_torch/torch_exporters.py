"""PyTorch's ways out. Each writes a model to `path`."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Mapping

import torch

from nngate.worker.frameworks.for_torch.torch_model import TorchModel


def _open_axes(model: TorchModel) -> list[list[int]]:
    return [
        [axis for axis, side in enumerate(port["shape"]) if not isinstance(side, int)]
        for port in model.inputs
    ]


def _names(model: TorchModel) -> dict[str, Any]:
    inputs = [port["name"] for port in model.inputs]
    return {"input_names": inputs, "output_names": list(model.outputs)}


def _program(model: TorchModel) -> Any:
    if model.stored is not None:
        return model.stored
    axes = _open_axes(model)
    if not any(axes):
        return torch.export.export(model.module, tuple(model.examples))
    shapes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes)
    return torch.export.export(model.module, tuple(model.examples), dynamic_shapes=(shapes,))


def dynamo(model: TorchModel, path: str, opset: int) -> None:
    # It writes the weights to a file beside the model, as it does for its users.
    torch.onnx.export(
        _program(model), (), path, opset_version=opset, dynamo=True, verbose=False, **_names(model)
    )


def torchscript(model: TorchModel, path: str, opset: int) -> None:
    chooses = "dynamo" in inspect.signature(torch.onnx.export).parameters
    names = _names(model)
    torch.onnx.export(
        model.stored if isinstance(model.stored, torch.jit.ScriptModule) else model.module,
        tuple(model.examples),
        path,
        opset_version=opset,
        dynamic_axes={n: axes for n, axes in zip(names["input_names"], _open_axes(model)) if axes},
        **names,
        **({"dynamo": False} if chooses else {}),
    )


def export(model: TorchModel, path: str, opset: None) -> None:
    torch.export.save(_program(model), path)


def trace(model: TorchModel, path: str, opset: None) -> None:
    torch.jit.trace(model.module, tuple(model.examples), check_trace=False).save(path)


def litert(model: TorchModel, path: str, opset: None) -> None:
    import litert_torch

    if any(_open_axes(model)):
        raise ValueError("it writes one shape for each input, and this model needs several")
    litert_torch.convert(model.module, tuple(model.examples)).export(path)


EXPORTERS: Mapping[str, Callable[[TorchModel, str, Any], None]] = {
    "dynamo": dynamo,
    "torchscript": torchscript,
    "export": export,
    "trace": trace,
    "litert": litert,
}
