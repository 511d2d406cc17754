"""A baseline lists the known result of each case for one release of a toolchain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nngate.config.tools import split_label
from nngate.judge.signature import Signed, no_worse
from nngate.results import Result, Signature, Stage, Status
from nngate.worker.cpu import KINDS

_PLAIN = Signature()


class Key(NamedTuple):
    case: str
    framework: str
    opset: int | None
    batch: int | None
    cpu: str | None = None  # A line without a kind of CPU is plain: it holds on every kind.

    @classmethod
    def of(cls, result: Result) -> "Key":
        return cls(result.case, result.framework, result.opset, result.batch, result.cpu)

    def on(self, cpu: str | None) -> "Key":
        return Key(self.case, self.framework, self.opset, self.batch, cpu)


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
        if key in self.entries or key.on(None) in self.entries:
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
        found = self.key_in_force(key, definition)
        return self.entries[found] if found else None

    def key_in_force(self, key: Key, definition: str) -> Key | None:
        """The key of the line that judges a test: the one for its CPU, or else the plain one."""
        key = self.as_listed(key)
        for each in (key, key.on(None)):
            if (entry := self.entries.get(each)) and entry.definition == definition:
                return each
        return None

    def lines_of(self, key: Key) -> dict[Key, Entry]:
        """A test's plain line, and its lines for every kind of CPU."""
        keys = map(self.as_listed(key).on, (None, *KINDS))
        return {each: self.entries[each] for each in keys if each in self.entries}
