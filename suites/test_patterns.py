import pytest


@pytest.mark.cases("patterns")
def test_pattern(case, gate):
    gate.verify(case)
