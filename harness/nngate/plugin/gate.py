"""The `gate` that a suite's test is given."""

import traceback

from nngate.cases.case import Case
from nngate.cases.planned import Test
from nngate.plugin.context import Context
from nngate.results import Result


class Gate:
    """One cell of the matrix, for one case."""

    def __init__(self, context: Context, test: Test) -> None:
        self._context = context
        self._test = test
        self._result: Result | None = None
        self._bug = ""

    def verify(self, case: Case) -> Result:
        """Run the case through the toolchain, and return the result.

        A failure does not raise. The plugin fails or xfails the test according to the verdict, so
        that no `except` or marker in a suite can turn a failure into a pass.
        """
        if case is not self._test.case:
            raise ValueError("gate.verify takes the `case` that this test was given")
        if self._result is None:
            verifier, ahead = self._context.verifier, self._context.ahead
            try:
                self._result = (ahead.result if ahead else verifier.verify)(self._test)
            except Exception as error:
                self._bug = traceback.format_exc()
                self._result = verifier.untested(self._test, f"a bug in nngate: {error!r}")
        return self._result

    def _is_followed_by(self, other: "Gate") -> None:
        if not self._test.cell.board:
            self._context.verifier.lookahead.coming = other._test

    def hand_over(self) -> tuple[Result | None, str]:
        """Give the plugin the result, once, and the traceback if nngate itself had a bug."""
        taken, self._result = (self._result, self._bug), None
        return taken
