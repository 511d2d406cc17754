"""Learns what a toolchain does not have, so that it is no finding and costs little time."""

import re
from collections import Counter

from nngate.cases.built import Model
from nngate.results import Result, Stage, Status

_ENOUGH = 3
_SAYS_NO = re.compile(
    r"(?i)\b(does not support|doesn't support|not supported|not implemented|no translator found)"
)


class Refusals:
    """Of one cell of the matrix."""

    def __init__(self) -> None:
        self._refused: Counter[str] = Counter()
        self._passed: set[str] = set()

    def expects_one(self, model: Model) -> bool:
        return any(self._refused[each] >= _ENOUGH for each in self._untried(model))

    def note(self, model: Model, result: Result) -> bool:
        """Whether the result is a refusal.

        An error is one only if it says so, and names an operator of the graph that never passed.
        Otherwise the toolchain may be refusing what its own optimiser made.
        """
        untried = self._untried(model)
        if result.status.is_success:
            self._passed |= untried
        elif result.status is Status.UNSUPPORTED:
            self._refused.update(untried)
            return True
        elif result.status is Status.ERROR and result.stage in (Stage.CONVERT, Stage.LOAD):
            said = _SAYS_NO.search(result.detail)
            named = untried & set(re.findall(r"\w+", result.detail[said.end() :] if said else ""))
            self._refused.update(named)
            return bool(named)
        return False

    def _untried(self, model: Model) -> set[str]:
        return {*model.ops, f"opset {model.opset}"} - self._passed
