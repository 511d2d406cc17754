"""Runs the cases of every suite that has no file in suites/, so that none goes untested."""

import pytest

from nngate.cases.case import Case
from nngate.plugin.gate import Gate


@pytest.mark.cases
def test_case(case: Case, gate: Gate) -> None:
    gate.verify(case)
