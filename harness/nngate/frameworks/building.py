"""A built model, and the key under which builds are cached."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as remembered
from itertools import chain

from nngate import cache
from nngate.cases.built import Model, Tensors, for_ports
from nngate.config.facts import WORKER
from nngate.config.tools import Tool
from nngate.errors import Invalid
from nngate.results import Outcome, Status
from nngate.worker.values import Value


@remembered
def code_digest(*globs: str) -> str:
    """A digest of the worker's files that fill a cache, so that a change to them voids it."""
    files = {glob: list(WORKER.glob(glob)) for glob in (*globs, "wire.py", "values.py")}
    if missing := [glob for glob, found in files.items() if not found]:
        raise FileNotFoundError(f"nngate has no file worker/{missing[0]}")
    return cache.content_digest(*sorted(chain(*files.values())))


@dataclass(frozen=True)
class Build:
    framework: Tool
    model: Model
    own: Tensors | None  # The framework's own outputs, if it has a runtime.

    def confirm(self, judge: Callable[[list[Value]], Outcome]) -> None:
        """Raise Invalid if the framework gets it wrong too: no toolchain is to blame then."""
        if self.own is not None:
            outcome = judge(list(for_ports(self.own, self.model.outputs).values()))
            if outcome.status is not Status.PASS:
                label = self.framework.label
                raise Invalid(f"{label} itself does not compute the golden: {outcome.detail}")
