"""An oracle is an implementation that computes expected outputs."""

from collections.abc import Callable
from dataclasses import dataclass

from nngate.cases.built import Tensors, Trial
from nngate.config.tools import Tool
from nngate.errors import Lost


class Gap(Lost):
    """An oracle lacks an operator or a type, which says nothing against the model."""


class Rejected(Lost):
    """An oracle gives an error for the model, or for its inputs."""


class Unready(Lost):
    """An oracle could not be asked at all, as when it cannot be installed."""


@dataclass(frozen=True)
class Oracle:
    name: str  # Stored in goldens and results, so its text must not change.
    code: str  # Names the implementation behind it.
    outputs: Callable[[Trial], list[Tensors]]  # For each sample. Raises Lost or Invalid.
    toolchain: Tool | None = None  # The toolchain that computes them, if one does.
    leads: bool = True  # False for an oracle that may only confirm another.
    overrules: bool = True  # False if it may share a fault with the toolchain under test.

    def can_confirm(self, other: "Oracle") -> bool:
        return self.code != other.code

    def independent_of(self, toolchain: Tool) -> bool:
        return self.toolchain is None or self.toolchain.kind != toolchain.kind
