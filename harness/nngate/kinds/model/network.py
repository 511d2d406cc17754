"""A model's weights and its builds, each made once for a definition."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nngate import cache
from nngate.cases.built import Model, Tensors
from nngate.cases.case import ModelCase
from nngate.cases.network import pretrained, weights
from nngate.cases.network.inputs import inputs_for
from nngate.cases.network.layer import Array
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Invalid
from nngate.frameworks.base import Framework
from nngate.frameworks.building import Build, code_digest
from nngate.worker import wire


def as_data(case: ModelCase, drawn: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
    """The layers for a framework's worker, with the `drawn` weights or else their shapes."""
    return [
        {**vars(layer), "weights": (drawn or {}).get(layer.name, layer.weights)}
        for layer in case.layers
    ]


@dataclass
class Network:
    project: Project
    case: ModelCase

    @cached_property
    def weights(self) -> dict[str, dict[str, Array]]:
        layers = wire.decode((self._folder / "network.bin").read_bytes())
        return {layer["name"]: layer["weights"] for layer in layers}

    @cached_property
    def class_names(self) -> dict[str, str]:
        return dict(json.loads((self._folder / "classes.json").read_bytes()))

    def built(self, framework: Framework, format: str, opset: int | None, batch: int) -> Build:
        def inputs(model: Model) -> Tensors:
            return self.inputs(framework.tool, model, range(batch))

        return framework.build_network(
            self.case, lambda: self._folder / "network.bin", format, opset, batch, inputs
        )

    def inputs(
        self,
        framework: Tool,
        model: Model,
        items: range,
        step: int = 0,
        earlier: Mapping[str, Array] | None = None,
    ) -> Tensors:
        """`earlier` has the outputs of the step before."""
        values = laid_out(inputs_for(self.case.layers, items, step, earlier), framework)
        # Indices are int32 in TensorFlow.
        return {port.name: values[port.name].astype(port.dtype) for port in model.inputs}

    @cached_property
    def _folder(self) -> Path:
        case, project = self.case, self.project

        def fill(folder: Path) -> None:
            source = case.pretrained
            try:
                drawn = (
                    pretrained.load(source, case.layers, project)
                    if source
                    else weights.materialise(case.layers)
                )
            except ValueError as error:
                raise Invalid(f"its weights cannot be drawn: {error}") from error
            (folder / "network.bin").write_bytes(wire.encode(as_data(case, drawn)))
            names = pretrained.class_names(source, project) if source else {}
            (folder / "classes.json").write_text(json.dumps(names))

        code = code_digest("frameworks/for_onnx/onnx_emit.py")
        return cache.folder("weights", f"{case.definition}-{code}-{case.id}", fill)


def laid_out(tensors: Mapping[str, Any], framework: Tool, back: bool = False) -> dict[str, Any]:
    """Convert tensors from NCHW, as in cases and goldens, to the framework's layout, or back."""
    last, move = framework.facts.channels_last, (3, 1) if back else (1, 3)
    return {
        name: np.ascontiguousarray(np.moveaxis(x, *move)) if last and x.ndim == 4 else x
        for name, x in tensors.items()
    }
