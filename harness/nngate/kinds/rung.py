"""The steps of a board's bring-up. They are planned like cases, and run by boardcheck/."""

from nngate.cases.case import Rung
from nngate.kinds.base import CaseKind

KIND = CaseKind[Rung]
