import pytest


@pytest.mark.cases("ops", "patterns")
def test_op(case, gate):
    assert gate.verify(case).case == case.id
