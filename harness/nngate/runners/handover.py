"""How a model is handed to a toolchain. One that is already quantised is never quantised again."""

from collections.abc import Sequence
from dataclasses import dataclass

from nngate.cases.built import Tensors, Trial
from nngate.config.matrix import default_precision
from nngate.config.tools import Tool
from nngate.worker.scheme import Scheme


@dataclass(frozen=True)
class Handover:
    tool: Tool
    label: str  # The test's precision.
    trial: Trial

    @property
    def as_given(self) -> bool:
        """Whether an int8 test hands the model over as it is."""
        return self.label == "int8" and (self.trial.model.quantised or self.trial.part_of_quantised)

    @property
    def quantises(self) -> bool:
        return self.label == "int8" and not self.as_given

    @property
    def precision(self) -> str:
        """The precision that the toolchain is told."""
        return precision_as_given(self.tool) if self.as_given else self.label

    @property
    def calibration(self) -> Sequence[Tensors]:
        if self.as_given:
            return []
        return self.trial.calibration or [sample.inputs for sample in self.trial.samples]

    @property
    def notes(self) -> list[str]:
        if not self.as_given:
            return []
        tool, given = self.tool, bool(self.trial.calibration)
        unused = [
            *["the quantiser's settings are not used"] * bool(tool.quantiser),
            *["the calibration data is not used"] * given,
        ]
        if self.precision == "int8" and not tool.facts.keeps_quantised:
            unused.append(f"{tool.name}, which has only int8, gets no calibration data")
        return [f"the model is already quantised, so {each}" for each in unused]

    def scheme(self, reported: Scheme | None = None) -> Scheme | None:
        """How the toolchain quantises the model. What nngate.toml states overrules `reported`."""
        if not self.quantises:
            return None
        stated = self.tool.table.scheme
        return stated.over(reported) if stated else reported


def precision_as_given(tool: Tool) -> str:
    """The precision in which the toolchain leaves a quantised model as it is."""
    return "int8" if tool.facts.keeps_quantised else default_precision(tool)
