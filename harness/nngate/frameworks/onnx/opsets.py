"""The opsets at which an op case or a pattern exists, and is run."""

from collections.abc import Iterable

from nngate.cases.case import OpCase
from nngate.cases.forms import NoForm, Schemas, form_at
from nngate.formats.onnx import DEFAULT_OPSET


def why_not(case: OpCase, schemas: Schemas, opset: int) -> str:
    """Why the case does not exist at this opset. Empty if it does."""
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
    """The best opset at which the case exists. To save time, each form is tried only once."""
    spans = schemas.spans(*(step.op for step in case.program.steps))
    tried = set()
    for opset in sorted(opsets, key=lambda opset: (opset < DEFAULT_OPSET, opset)):
        span = next((span for span in spans if opset in span), None)
        if span and span not in tried and case.is_for(str(opset)):
            tried.add(span)
            if not why_not(case, schemas, opset):
                return [opset]
    return []
