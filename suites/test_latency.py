import pytest


@pytest.mark.cases("latency")
def test_latency(case, gate):
    gate.verify(case)
