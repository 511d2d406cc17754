"""A built model, and the data to try it with."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from nngate.config.tolerance import Tolerance
from nngate.worker.values import Value

Tensors = Mapping[str, Value]


@dataclass(frozen=True)
class Declared:
    """An input or output as the model declares it. An open dimension is its name, or None."""

    name: str
    dtype: str
    shape: list[int | str | None] | None

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(self.shape) == len(shape) and all(a == b for a, b in pairs if isinstance(a, int))

    def show_shape(self) -> str:
        return "any" if self.shape is None else show_shape(self.shape)


@dataclass(frozen=True)
class Range:
    """Where the values of a random output may lie: `any`where between, or only at the `ends`."""

    low: NDArray[Any]
    high: NDArray[Any]
    values: Literal["any", "ends"]


@dataclass(frozen=True)
class Model:
    path: Path
    format: str
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    ops: tuple[str, ...]
    opset: int | None
    types: tuple[str, ...]
    random: Mapping[str, Range | None]  # None where the range is unknown.
    sidecars: tuple[str, ...]  # Files that belong to it, relative to its folder.
    doubt: str | None  # A complaint of the framework that counts only if the toolchain refuses too.

    @classmethod
    def from_facts(cls, path: Path, facts: Mapping[str, Any]) -> "Model":
        return cls(
            path=path,
            format=facts["format"],
            inputs=tuple(Declared(**port) for port in facts["inputs"]),
            outputs=tuple(Declared(**port) for port in facts["outputs"]),
            ops=tuple(facts["ops"]),
            opset=facts["opset"],
            types=tuple(facts["types"]),
            random={name: rule and Range(**rule) for name, rule in facts["random"].items()},
            sidecars=tuple(facts.get("sidecars", ())),
            doubt=facts.get("doubt"),
        )

    def copy_to(self, folder: Path) -> Path:
        """Copy it, with the files that belong to it, and return the copy."""
        copy = folder / f"model.{self.format}"
        for source, destination in (
            (self.path, copy),
            *((self.path.parent / n, folder / n) for n in self.sidecars),
        ):
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)
        return copy


@dataclass(frozen=True)
class Trial:
    """All that an attempt needs. `inputs` and `expected` are in the model's order."""

    model: Model
    inputs: Tensors
    expected: Tensors = field(default_factory=dict)
    reference: str | None = None
    definition: str = ""
    notes: tuple[str, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()


def show_shape(shape: Any) -> str:
    return f"[{','.join('?' if side is None else str(side) for side in shape)}]"
