"""Stands in for a framework where the model is a .tflite file."""

from collections.abc import Mapping, Sequence
from typing import Any

from nngate.cases.built import Model
from nngate.config.tools import Tool
from nngate.frameworks.base import Framework
from nngate.oracles.oracle import Oracle


class LiteRt(Framework):
    can_cut = True
    worker_files = ("frameworks/for_litert/*.py", "frameworks/rounding.py", "tflite.py")

    def input_uses(
        self, model: Model, shapes: Mapping[str, Sequence[int]]
    ) -> tuple[bool, Mapping[str, Any]]:
        uses = self.ask("input_uses", model=str(model.path))
        return True, {port.name: use for port, use in zip(model.inputs, uses, strict=True)}

    def oracles(self) -> list[Oracle]:
        return [self._own_oracle(f"the reference kernels of {self.tool.label}", "reference")]

    def further_oracles(self, model: Model) -> list[Oracle]:
        return [
            self._toolchain_oracle("litert", "the optimised kernels of ", kernels="builtin"),
            self._toolchain_oracle("openvino"),
        ]

    def cannot_judge(self, toolchain: Tool) -> str:
        same = toolchain.kind == "litert" and toolchain.options.get("kernels") == "reference"
        return "LiteRT's reference kernels cannot vouch for themselves" if same else ""


FRAMEWORK = LiteRt
