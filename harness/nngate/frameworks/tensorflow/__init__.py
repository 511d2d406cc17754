"""TensorFlow, with Keras."""

from collections.abc import Sequence
from pathlib import Path

from nngate.cases.built import Model
from nngate.cases.case import Case, OpCase
from nngate.cases.expression import tf_ops
from nngate.formats.base import ModelInfo
from nngate.formats.model_file import ModelFile
from nngate.formats.registry import FORMATS
from nngate.frameworks.base import Coverage, Framework
from nngate.frameworks.tensorflow import coverage
from nngate.frameworks.tensorflow.spelling import SPELLING
from nngate.oracles.oracle import Oracle
from nngate.worker.names import without_zero


class TensorFlow(Framework):
    builds_networks = confirms_expected = can_cut = cuts_by_name = reads_inner_values = True
    relu_and_tanh = (tf_ops.nn.relu, tf_ops.tanh)
    spelling = SPELLING
    worker_files = (
        "frameworks/for_tensorflow/*.py",
        "frameworks/litert.py",
        "frameworks/rounding.py",
        "tflite.py",
    )

    def further_oracles(self, model: Model) -> list[Oracle]:
        return [self._toolchain_oracle("openvino"), self._toolchain_oracle("litert")]

    def tensor_name(self, name: str) -> str:
        return without_zero(name)

    def coverage(self, recorded: Sequence[OpCase], declared: Sequence[Case]) -> Coverage:
        def as_tflite(case: OpCase) -> Model:
            with self._scratch.folder() as folder:
                values = case.program.draw(case.id)
                return self.build_program(case, "tflite", None, values, folder).model

        return coverage.count(self.tool, recorded, as_tflite)

    def _written_as(self, format: str) -> str:
        return "saved_model" if format == "tflite" else format

    def _open_for_outline(self, file: ModelFile, trusted: bool) -> tuple[ModelInfo, ModelFile]:
        if file.format.name == "keras":  # It has a graph only once it is loaded and frozen.
            info = self._open_file(file, trusted)
            return info, ModelFile(FORMATS["pb"], Path(info.get("path", file.path)))
        info, graph = super()._open_for_outline(file, trusted)
        if file.format.name == "checkpoint" and "unreadable" in info:  # The graph needs no weights.
            return {"invalid": info["unreadable"]}, graph
        return info, graph


FRAMEWORK = TensorFlow
