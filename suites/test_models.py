import pytest


@pytest.mark.cases("models")
def test_model(case, gate):
    gate.verify(case)
