"""A baseline lists the known result of each case for one release of a toolchain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nngate.config.tools import split_label
from nngate.judge.signature import Signed, no_worse
from nngate.results import Result, Signature, Stage, Status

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

    def covers(self, found: Signed) -> bool:
        """Whether `found` is this same result, and no worse."""
        return self.status is None or no_worse(found, self)

    def lacks_words(self, found: Signed) -> bool:
        """Whether `found` has a message, and this entry has none to compare it with."""
        unworded = self.status is not None and self.signature.words is None
        return unworded and found.signature.words is not None


@dataclass(frozen=True)
class Subject:
    """The toolchain and settings of a baseline. Only the version may differ in a fallback."""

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
        """The key as this baseline spells it. Operator names may differ in letter case."""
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
