import pytest


@pytest.mark.cases("spec")
def test_node_case(case, gate):
    gate.verify(case)
