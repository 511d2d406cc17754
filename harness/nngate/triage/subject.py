"""Finds the single test that `reduce` or `bisect` works on."""

import re
from pathlib import Path

from nngate.cases.case import FileCase
from nngate.cases.planned import Test
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.formats.model_file import is_model
from nngate.resources import Resources
from nngate.results import Outcome
from nngate.run import check


def is_case(typed: str) -> bool:
    """Whether `typed` is meant as the id of a case, and not as a path."""
    path = Path(typed)
    exists = path.exists() or Path(f"{typed}.meta").exists()
    return bool(re.fullmatch(r"\w[\w+-]*(/[\w.+-]+)+", typed)) and not (exists or is_model(path))


def test_of(
    subject: FileCase | str, project: Project, request: Request, resources: Resources
) -> Test:
    if isinstance(subject, FileCase):
        tests = list(check.plan(project, request, [subject])[0].values())
    else:
        tests = check.tests_of_case(subject, project, request, resources)
    if len(tests) > 1:
        raise UsageError(
            f"that is {len(tests)} tests, such as {tests[0].id} and {tests[1].id}: "
            "name one toolchain, framework, precision and target"
        )
    return tests[0]


def in_words(outcome: Outcome) -> str:
    if outcome.status.is_success:
        return ", ".join(filter(None, [outcome.status, outcome.detail]))
    return f"{outcome.status} at {outcome.stage}: {outcome.detail}"
