"""ONNX's own node cases, generated once by each onnx version and then read from the cache."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nngate import cache
from nngate.cases.built import Model, Sample, Trial
from nngate.cases.case import NodeCase, NodeCases
from nngate.config.facts import PRECISIONS
from nngate.config.tolerance import Tolerance
from nngate.config.tools import Tool
from nngate.errors import Invalid, one_line
from nngate.frameworks.base import Framework
from nngate.worker import wire

_RELATIVE_ONLY = Tolerance(
    atol=0, precision=("fp32",), reason="the node case is about tiny values, and sets atol to 0"
)


def listed(declared: NodeCases, framework: Framework) -> Iterator[NodeCase]:
    folder = framework.node_cases()
    pack = folder / "cases.bin"
    for entry in json.loads((folder / "index.json").read_bytes()):
        yield NodeCase(
            id=f"{declared.suite}/{entry['name']}",
            suite=declared.suite,
            tolerances=declared.tolerances,
            ops=tuple(entry["ops"]),
            opset=entry["opset"],
            precisions=_precisions(declared, entry),
            pack=pack,
            offset=entry["offset"],
            size=entry["size"],
        )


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


def types_of(case: NodeCase) -> list[str]:
    return list(_record(case).get("facts", {}).get("types", ()))


def trial(case: NodeCase, framework: Tool, scratch: Path) -> Trial:
    record = _record(case)
    if "invalid" in record:
        raise Invalid(f"{framework.label}: {one_line(record['invalid'])}")
    path = scratch / "model.onnx"
    path.write_bytes(record["model"])
    return Trial(
        Model.from_facts({**record["facts"], "path": path}),
        (Sample(record["inputs"], record["expected"]),),
        reference=f"the node case of {framework.label}",
        # A release fixes its generators, while the bytes that they compute depend on the CPU.
        definition=cache.digest(case.id, framework.label),
        tolerances=(_RELATIVE_ONLY,) * record["relative_only"],
    )
