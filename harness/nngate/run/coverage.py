"""How much of ONNX and of TFLite the op cases reach, by the schemas and the converted files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nngate import cache
from nngate.cases.case import Case, Omission, OpCase
from nngate.cases.forms import OLDEST_OPSET, Schemas
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost
from nngate.frameworks import opsets
from nngate.judge import goldens
from nngate.kinds.op import op_cases
from nngate.resources.lab import Lab


@dataclass(frozen=True)
class OnnxCoverage:
    framework: str
    operators: int
    versions: int  # The pairs of operator and since_version in force at some opset from 7 on.
    cases: dict[str, int]  # By covered operator.
    patterns: int
    covered_versions: int
    left_out: dict[str, str]  # The reasons.


@dataclass(frozen=True)
class TensorFlowCoverage:
    framework: str
    cases: int
    functions: list[str]
    keras_layers: list[str]
    tflite_builtins: list[str]
    not_converted: dict[str, str]


def recorded(project: Project, cases: Sequence[Case]) -> list[OpCase]:
    """A case with no current golden tests nothing, so it covers nothing."""

    def has_golden(case: OpCase) -> bool:
        try:
            return bool(goldens.load(project, case))
        except Lost:
            return False

    return [case for case in cases if isinstance(case, OpCase) and has_golden(case)]


def of_onnx(
    lab: Lab, framework: Tool, cases: Sequence[OpCase], declared: Sequence[Case]
) -> OnnxCoverage:
    schemas = opsets.schemas_of(lab, framework)
    own = [case for case in cases if case.framework == "onnx" and opsets.usual(case, schemas)]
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
        framework.label,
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


def of_tensorflow(lab: Lab, framework: Tool, cases: Sequence[OpCase]) -> TensorFlowCoverage:
    own = [c for c in cases if c.framework == "tensorflow" and c.is_for(framework.version or "0")]
    builtins: set[str] = set()
    refused = {}
    if own:
        cache.progress(f"converting {len(own)} cases with {framework.label}, unless cached")
    for case in own:
        try:
            ops = op_cases.in_tensorflow(lab, case, framework, "tflite").model.ops
        except Invalid as error:
            refused[case.id] = str(error)
        else:
            builtins |= {op for op in ops if op.isupper()}  # Custom and Flex ops are in mixed case.
    operators = sorted({case.operator for case in own})
    return TensorFlowCoverage(
        framework.label,
        len(own),
        [name for name in operators if name.startswith("tf.")],
        [name for name in operators if name.startswith("keras.")],
        sorted(builtins),
        refused,
    )
