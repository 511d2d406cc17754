"""A model's task, which selects the extra metric that its results report."""

from collections.abc import Sequence
from dataclasses import dataclass

from nngate.errors import unknown

_OUTPUTS = {
    "classification": ("scores",),
    "detection": ("boxes by their corners", "scores"),
    "detection-by-centres": ("boxes by centre and size", "scores"),
    "segmentation": ("scores",),
    "restoration": ("image",),
}


@dataclass(frozen=True)
class Task:
    kind: str
    outputs: tuple[str, ...]
    answers: tuple[int, ...] = ()  # The classes that are right for the first photo.

    def check(self, outputs: Sequence[str]) -> None:
        if self.kind not in _OUTPUTS:
            raise ValueError(unknown("task", self.kind, _OUTPUTS))
        if len(self.outputs) != len(_OUTPUTS[self.kind]):
            raise ValueError(f"{self.kind} takes the outputs for: {', '.join(_OUTPUTS[self.kind])}")
        for name in self.outputs:
            if name not in outputs:
                raise ValueError(unknown("output", name, outputs))
