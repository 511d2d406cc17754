"""Counts the operators and versions of ONNX that the op cases reach."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nngate.cases.case import Case, Omission, OpCase
from nngate.cases.forms import OLDEST_OPSET, Schemas
from nngate.frameworks.base import Coverage
from nngate.frameworks.onnx import opsets

_SWEPT = 6


@dataclass(frozen=True)
class OnnxCoverage(Coverage):
    operators: int
    versions: int  # The pairs of operator and since_version in force at some opset from 7 on.
    cases: dict[str, int]  # By covered operator.
    patterns: int
    covered_versions: int
    left_out: dict[str, str]  # The reasons.

    def lines(self) -> Iterator[str]:
        share = self.covered_versions / self.versions
        counts = f"{self.covered_versions} of {self.versions}"
        swept = sum(count >= _SWEPT for count in self.cases.values())
        yield f"{self.framework}: {sum(self.cases.values())} op cases, {self.patterns} patterns"
        yield f"  operators: {len(self.cases)} of {self.operators}"
        yield f"  operators with {_SWEPT} cases or more: {swept}"
        yield f"  versions from opset 7 on: {counts} ({share:.1%})"
        yield from (f"  left out: {name}: {reason}" for name, reason in self.left_out.items())


def count(
    label: str, schemas: Schemas, cases: Sequence[OpCase], declared: Sequence[Case]
) -> OnnxCoverage:
    own = [case for case in cases if opsets.usual(case, schemas)]
    covered = {
        (case.operator, schemas.at(case.operator, opset).since)
        for case in own
        if case.operator
        for opset in opsets.each_version(case, schemas, case.operator)
    }
    every = _versions(schemas)
    missing = [f"ops/{op}/version-{since}" for op, since in every if (op, since) not in covered]
    reasons = {case.id: case.reason for case in declared if isinstance(case, Omission)}
    return OnnxCoverage(
        label,
        len(schemas.history),
        len(every),
        dict(sorted(Counter(case.operator for case in own if case.operator).items())),
        sum(not case.operator for case in own),
        len(covered),
        dict(sorted({**dict.fromkeys(missing, "no case is written"), **reasons}.items())),
    )


def _versions(schemas: Schemas) -> list[tuple[str, int]]:
    return [
        (op, schema.since)
        for op, history in schemas.history.items()
        for schema in history
        if not any(schema.since < later.since <= OLDEST_OPSET for later in history)
    ]
