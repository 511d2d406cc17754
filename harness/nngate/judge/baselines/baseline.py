"""What a toolchain version is known to do with each case, and when a failure is that same one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nngate.config.tools import split_label
from nngate.results import Outcome, Result, Signature, Stage, Status, WrongOutput

MARGIN = 1.1  # A known mismatch may grow by a tenth, since rounding differs between CPUs.
MARGIN_DB = 3.0  # The same for the noise of a quantised model.

_PLAIN = Signature()


class Key(NamedTuple):
    case: str
    framework: str
    opset: int | None
    batch: int | None

    @classmethod
    def of(cls, result: Result) -> "Key":
        return cls(result.case, result.framework, result.opset, result.batch)


@dataclass(frozen=True)
class Entry:
    definition: str
    status: Status | None  # None marks the entry unstable: it then matches every result.
    stage: Stage | None = None
    signature: Signature = _PLAIN
    reason: str = ""
    seen_in: str = ""  # The baseline that it was carried over from, if this version never ran it.

    def covers(self, found: "Outcome | Result | Entry") -> bool:
        """Whether `found` is this same result, and no worse."""
        if self.status is None:
            return True
        listed = {_listed_name(fault.output): fault for fault in self.signature.outputs}
        words = self.signature.words
        before, now = self.signature.snr_db, found.signature.snr_db
        return (
            (before is None or now is None or now >= before - MARGIN_DB)
            and (found.status, found.stage) == (self.status, self.stage)
            and found.signature.name.lower() == self.signature.name.lower()
            and (words is None or words.lower() == (found.signature.words or "").lower())
            and all(
                _no_worse(f, listed.get(_listed_name(f.output))) for f in found.signature.outputs
            )
        )

    def lacks_words(self, found: "Outcome | Result | Entry") -> bool:
        """Whether `found` has a message, and this entry has none to hold it against."""
        unworded = self.status is not None and self.signature.words is None
        return unworded and found.signature.words is not None


def _listed_name(output: str) -> str:
    """A model's first data set is the same, whether or not others lie beside it."""
    return output.replace(" for test_data_set_0", "")


def _no_worse(found: WrongOutput, listed: WrongOutput | None) -> bool:
    return (
        listed is not None
        and found.got == listed.got
        and found.nonfinite <= listed.nonfinite
        and found.wrong <= listed.wrong * MARGIN
        and found.worst <= listed.worst * MARGIN
        and found.total <= listed.total * MARGIN
    )


@dataclass(frozen=True)
class Subject:
    """What a baseline is of. Nothing falls back across the last three."""

    toolchain: str
    precision: str
    target: str
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return split_label(self.toolchain)[0]

    @property
    def version(self) -> str | None:
        return split_label(self.toolchain)[1]

    def __str__(self) -> str:
        options = "".join(f" {key}={value}" for key, value in self.options.items())
        return f"{self.toolchain} {self.precision} {self.target}{options}"


@dataclass(frozen=True)
class Baseline:
    subject: Subject
    entries: Mapping[Key, Entry]
    path: Path
    comments: Mapping[Key | None, tuple[str, ...]] = field(default_factory=dict)

    def as_listed(self, key: Key) -> Key:
        """An operator's name in a case's id may have been typed in another letter case."""
        if key in self.entries:
            return key
        return key._replace(case=self._spellings.get(key.case.lower(), key.case))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {
            k.case.lower(): k.case
            for k in self.entries
            if k.case.lower().startswith(("ops/", "patterns/"))
        }

    def entry(self, key: Key, definition: str) -> Entry | None:
        """The entry for a test, unless its case has changed since."""
        entry = self.entries.get(self.as_listed(key))
        return entry if entry and entry.definition == definition else None
