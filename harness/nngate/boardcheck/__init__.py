"""The bring-up of a board, step by step."""

from nngate.cases.case import Rung
from nngate.cases.planned import Test
from nngate.results import Result
from nngate.run.verifier import Verifier


def verify_rung(verifier: Verifier, test: Test) -> Result:
    """Run one step of the bring-up, after all the steps before it."""
    from nngate.boardcheck.ladder import Ladder  # The boards' libraries are slow to import.

    assert isinstance(test.case, Rung)
    return Ladder(verifier).climb(test, test.case)
