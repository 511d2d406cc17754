"""The opsets at which an op case or a pattern exists, and is run."""

import json
from collections.abc import Iterable
from functools import cache as remembered
from pathlib import Path

from nngate import cache
from nngate.cases.case import OpCase
from nngate.cases.forms import NoForm, Schemas, form_at
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost
from nngate.formats.onnx import DEFAULT_OPSET
from nngate.frameworks.building import code_digest
from nngate.resources.lab import Lab


@remembered
def schemas_of(lab: Lab, framework: Tool) -> Schemas:
    def describe(folder: Path) -> None:
        try:
            (folder / "schemas.json").write_text(json.dumps(lab.ask(framework, "schemas")))
        except Invalid as error:
            raise Lost(f"its operator schemas cannot be read: {error}") from error

    name = f"{framework.label}-schemas-{code_digest('frameworks/for_onnx/onnx_program.py')}"
    return Schemas(json.loads((cache.folder("spec", name, describe) / "schemas.json").read_bytes()))


def why_not(case: OpCase, schemas: Schemas, opset: int) -> str:
    """Empty where the case exists at this opset."""
    if not case.is_for(str(opset)):
        return f"it is not for opset {opset}"
    try:
        form_at(case.program, schemas, opset)
    except NoForm as error:
        return str(error)
    return ""


def usual(case: OpCase, schemas: Schemas) -> list[int]:
    """The default opset or else the nearest, newer before older. Empty if there is none."""
    return _first(case, schemas, range(schemas.newest + 1))


def each_version(case: OpCase, schemas: Schemas, *ops: str) -> list[int]:
    """One opset for each combination of versions that these operators have."""
    return [opset for span in schemas.spans(*ops) for opset in _first(case, schemas, span)]


def _first(case: OpCase, schemas: Schemas, opsets: Iterable[int]) -> list[int]:
    """Of opsets that give one form only the first is tried, as trying costs time in every run."""
    spans = schemas.spans(*(step.op for step in case.program.steps))
    tried = set()
    for opset in sorted(opsets, key=lambda opset: (opset < DEFAULT_OPSET, opset)):
        span = next((span for span in spans if opset in span), None)
        if span and span not in tried and case.is_for(str(opset)):
            tried.add(span)
            if not why_not(case, schemas, opset):
                return [opset]
    return []
