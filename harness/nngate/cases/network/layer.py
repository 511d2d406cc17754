"""One layer of a network, and the tensor that it makes."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

Shape = tuple[int, ...]
Array = NDArray[Any]
CHOICES = ("argmax", "top_k", "select_boxes")  # The kinds in which rounding may decide a tie.


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer. `shape` has no batch axis; with three axes it is a channels-first map."""

    name: str
    kind: str
    shape: Shape
    inputs: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Shape] = field(default_factory=dict)
    port: Literal["input", "output"] | None = None
    constants: dict[str, Array] = field(default_factory=dict)
    regions: int = 1  # The number of batch rows for each picture.

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def owner(self) -> str:
        """The name of the layer whose weights this layer uses."""
        return str(self.settings.get("shares", self.name))

    def description(self) -> dict[str, Any]:
        """The fields for a case's definition. Newer ones are omitted at their defaults."""
        sums = {
            k: hashlib.sha256(v.astype("<f4").tobytes()).hexdigest()
            for k, v in self.constants.items()
        }
        fields = {**vars(self), "constants": sums}
        return {
            k: v for k, v in fields.items() if (k, v) not in (("constants", {}), ("regions", 1))
        }
