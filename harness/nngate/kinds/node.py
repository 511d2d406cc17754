"""ONNX's own node cases, generated once by each onnx version and then read from the cache."""

import json
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from nngate import cache
from nngate.cases.built import Model, Sample, Trial
from nngate.cases.case import Case, NodeCase, NodeCases
from nngate.cases.planned import Test
from nngate.config.facts import PRECISIONS
from nngate.config.matrix import Cell
from nngate.config.tolerance import Tolerance
from nngate.config.tools import Tool
from nngate.errors import Invalid, one_line
from nngate.judge.compare import Judge, compare_trial
from nngate.kinds.base import CaseKind, Options, types_fit
from nngate.worker import wire

_RELATIVE_ONLY = Tolerance(
    atol=0, precision=("fp32",), reason="the node case is about tiny values, and sets atol to 0"
)


class NodeKind(CaseKind[NodeCase]):
    is_ready_made = True

    def generated(self, declared: Case, framework: Tool) -> list[NodeCase]:
        assert isinstance(declared, NodeCases)
        host = self.frameworks.get(framework)
        if not host.has_node_cases:
            return []
        folder = host.node_cases()
        return [
            NodeCase(
                id=f"{declared.suite}/{entry['name']}",
                suite=declared.suite,
                tolerances=declared.tolerances,
                ops=tuple(entry["ops"]),
                opset=entry["opset"],
                precisions=_precisions(declared, entry),
                pack=folder / "cases.bin",
                offset=entry["offset"],
                size=entry["size"],
            )
            for entry in json.loads((folder / "index.json").read_bytes())
        ]

    def fits(self, case: NodeCase, cell: Cell) -> bool:
        return cell.opset in (None, case.opset)

    def tests(self, case: NodeCase, cell: Cell, tier: str) -> list[Test]:
        return [Test(case, cell, case.opset)]

    def operators(self, case: NodeCase | NodeCases, cell: Cell) -> Iterable[str]:
        return () if isinstance(case, NodeCases) else case.ops

    def trial(self, case: NodeCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        framework = test.cell.framework
        record = _record(case)
        if "invalid" in record:
            raise Invalid(f"{framework.label}: {one_line(record['invalid'])}")
        path = folder / "model.onnx"
        path.write_bytes(record["model"])
        trial = Trial(
            Model.from_info({**record["facts"], "path": path}),
            (Sample(record["inputs"], record["expected"]),),
            reference=f"the node case of {framework.label}",
            # A release's generators are fixed, but the bytes that they compute depend on the CPU.
            definition=cache.digest(case.id, framework.label),
            tolerances=(_RELATIVE_ONLY,) * record["relative_only"],
        )
        return trial, partial(compare_trial, trial)

    def is_small(self, case: NodeCase) -> bool:
        return len(case.ops) == 1

    def operators_tested(
        self, case: NodeCase, framework: Tool, ops: Collection[str], types: Collection[str]
    ) -> Sequence[str]:
        if case.ops[0] not in ops:  # Checked first, to spare reading the record.
            return ()
        return case.ops * types_fit(_record(case).get("facts", {}).get("types", ()), types)

    @classmethod
    def variant(cls, test: Test) -> Options:
        """No flags: a node case has only one opset."""
        return []


def _precisions(declared: NodeCases, entry: dict[str, Any]) -> tuple[str, ...]:
    if any(fnmatchcase(entry["name"], glob) for glob in declared.beyond_fp16):
        return PRECISIONS[:1]
    return (
        PRECISIONS
        if entry["floats"] and declared.int8_ops.issuperset(entry["ops"])
        else PRECISIONS[:2]
    )


def _record(case: NodeCase) -> Any:
    with case.pack.open("rb") as pack:
        pack.seek(case.offset)
        return wire.decode(pack.read(case.size))


KIND = NodeKind
