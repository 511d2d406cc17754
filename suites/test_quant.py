import pytest


@pytest.mark.cases("quant")
def test_quantised_graph(case, gate):
    gate.verify(case)
