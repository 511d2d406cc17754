"""Decides when two results are the same failure. There are four levels, for four purposes.

`cause`     for comparing releases, which reword their messages.
`wording`   for comparing a model with a part of it, in one release.
`grouping`  for showing the failures of many cases as one line of a report.
`no_worse`  for comparing a result with an earlier one of the same test.

The first three give a key: equal keys mean the same failure.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Protocol

from nngate.results import Outcome, Result, Signature, Stage, Status, WrongOutput
from nngate.wording import gist

MARGIN = 1.1  # A known mismatch may grow by a tenth, since rounding differs between CPUs.
MARGIN_DB = 3.0  # The same for the noise of a quantised model.
_FIRST_WORDS, _LAST_WORDS = 3, 14
_WITH_MESSAGE = (Status.ERROR, Status.UNSUPPORTED)


class Signed(Protocol):
    """An outcome, a result or a baseline's entry."""

    @property
    def status(self) -> Status | None: ...
    @property
    def stage(self) -> Stage | None: ...
    @property
    def signature(self) -> Signature: ...


def cause(found: Signed) -> Hashable:
    """The status, the stage, and the signal, the refused operator, or those left on the CPU."""
    return found.status, found.stage, found.signature.name or ",".join(found.signature.cpu_ops)


def wording(found: Outcome) -> Hashable:
    """The cause, and also the message or the kind of mismatch.

    The log is not used, since what a toolchain prints changes with the model.
    """
    words = ""
    if found.status is Status.MISMATCH:
        words = _what_differs(found.signature.outputs)
    elif found.status in _WITH_MESSAGE and not found.signature.name:
        words = gist(found.detail)
        if "…" in found.detail:  # Where a long message is cut depends on its names and figures.
            words = " ".join([*words.split()[:_FIRST_WORDS], *words.split()[-_LAST_WORDS:]])
    return cause(found), words


def grouping(found: Result) -> Hashable:
    """Failures with a message are grouped by it, and the others by their operators."""
    what: Hashable = found.signature.name or gist(found.detail)
    if found.status is Status.COMPILED:
        what = frozenset(found.signature.cpu_ops)
    elif found.status in (Status.PASS, Status.SLOW):
        what = None
    elif found.status in (Status.MISMATCH, Status.CRASH, Status.TIMEOUT, Status.OOM):
        what = found.signature.cause, found.ops
    return found.status, found.stage, what


def no_worse(found: Signed, known: Signed) -> bool:
    """Whether `found` has the cause and message of `known`, and no larger or other error."""
    now, before = found.signature, known.signature
    listed = {_listed_name(fault.output): fault for fault in before.outputs}
    return (
        (before.snr_db is None or now.snr_db is None or now.snr_db >= before.snr_db - MARGIN_DB)
        and (found.status, found.stage) == (known.status, known.stage)
        and now.name.lower() == before.name.lower()
        and (before.words is None or before.words.lower() == (now.words or "").lower())
        and (not now.cpu_ops or Counter(now.cpu_ops) <= Counter(before.cpu_ops))
        and all(_no_larger(f, listed.get(_listed_name(f.output))) for f in now.outputs)
    )


def no_worse_than_stored(found: Result, known: Result) -> bool:
    """`no_worse` for two run folders. An older nngate stored only the ends of a long message."""
    worded = known.status in _WITH_MESSAGE and not known.signature.name
    if worded and None in (known.signature.words, found.signature.words):
        shortened = "…" in known.detail + found.detail
        same_words = shortened or gist(known.detail) == gist(found.detail)
        return cause(found) == cause(known) and same_words
    return no_worse(found, known)


def _what_differs(faults: Sequence[WrongOutput]) -> str:
    """The word "values", or else what is wrong with the first output, such as its shape."""
    return gist(faults[0].got) if all(fault.got for fault in faults) and faults else "values"


def _listed_name(output: str) -> str:
    """The output's name in a baseline. It does not change when more data sets are added."""
    return output.replace(" for test_data_set_0", "")


def _no_larger(found: WrongOutput, listed: WrongOutput | None) -> bool:
    return (
        listed is not None
        and found.got == listed.got
        and found.nonfinite <= listed.nonfinite
        and found.wrong <= listed.wrong * MARGIN
        and found.worst <= listed.worst * MARGIN
        and found.total <= listed.total * MARGIN
    )
