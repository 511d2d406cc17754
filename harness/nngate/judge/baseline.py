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
        listed = {fault.output: fault for fault in self.signature.outputs}
        before, now = self.signature.snr_db, found.signature.snr_db
        return (
            (before is None or now is None or now >= before - MARGIN_DB)
            and (found.status, found.stage) == (self.status, self.stage)
            and found.signature.cause.lower() == self.signature.cause.lower()
            and all(_no_worse(f, listed.get(f.output)) for f in found.signature.outputs)
        )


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
