"""The one test that `reduce` or `bisect` is about."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nngate.cases.case import FileCase, NodeCases, Rung
from nngate.cases.formats import is_model
from nngate.config.matrix import NothingFits
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Lost, UsageError, unknown
from nngate.pipeline import check
from nngate.pipeline.lab import Lab
from nngate.pipeline.plan import Planner
from nngate.pipeline.test import Test
from nngate.results import Outcome, Stage, Status, WrongOutput
from nngate.wording import gist


def is_case(typed: str) -> bool:
    """Whether it is meant as the id of a case, and not as a path."""
    path = Path(typed)
    exists = path.exists() or Path(f"{typed}.meta").exists()
    return bool(re.fullmatch(r"\w[\w+-]*(/[\w.+-]+)+", typed)) and not (exists or is_model(path))


def test_of(subject: FileCase | str, project: Project, request: Request, lab: Lab) -> Test:
    if isinstance(subject, FileCase):
        tests = list(check.plan(project, request, [subject])[0].values())
    else:
        tests = _of_case(subject, project, request, lab)
    if len(tests) > 1:
        raise UsageError(
            f"that is {len(tests)} tests, such as {tests[0].id} and {tests[1].id}: "
            "name one toolchain, framework, precision and target"
        )
    return tests[0]


def _of_case(name: str, project: Project, request: Request, lab: Lab) -> list[Test]:
    def selected(request: Request) -> list[Test]:
        planner = Planner(project, request, lab)
        return [test for suite in planner.suites for test in planner.tests(suite)]

    suite = name.partition("/")[0]
    request = replace(request, case=(name,))
    tests = selected(request)
    if not (tests or request.framework):  # The toolchain's usual framework may not be the case's.
        with suppress(NothingFits):
            tests = selected(replace(request, framework=("tensorflow",)))
    for test in tests:
        if isinstance(test.case, NodeCases):
            raise Lost(test.case.unlisted)
        if isinstance(test.case, Rung):
            raise UsageError(f"{name} is a step of bring-up: name the case that it failed at")
    if not tests:
        others = selected(replace(request, case=(f"{suite}/*",), tier="full"))
        ids = {test.case.id for test in others}
        raise UsageError(
            f"{name} is no file, and no case for this matrix: {unknown('case', name, ids)[:200]}"
        )
    return tests


@dataclass(frozen=True)
class Symptom:
    """What two outcomes have in common if they are the same failure."""

    status: Status
    stage: Stage | None
    cause: str

    @classmethod
    def of(cls, outcome: Outcome) -> "Symptom":
        """From the message alone, since what a toolchain prints changes with the model."""
        cause = outcome.signature.name
        if outcome.status is Status.MISMATCH:
            cause = _what_differs(outcome.signature.outputs)
        elif outcome.status in (Status.ERROR, Status.UNSUPPORTED):
            cause = cause or gist(outcome.detail)
        return cls(outcome.status, outcome.stage, cause)


def _what_differs(faults: Sequence[WrongOutput]) -> str:
    """Values, or else the word for what is wrong with the first output, such as its shape."""
    return gist(faults[0].got) if all(fault.got for fault in faults) and faults else "values"


def in_words(outcome: Outcome) -> str:
    if outcome.status is Status.PASS:
        return "pass"
    return f"{outcome.status} at {outcome.stage}: {outcome.detail}"
