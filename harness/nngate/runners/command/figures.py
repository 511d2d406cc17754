"""The metrics and the fallbacks that a vendor's command prints."""

import re
from collections.abc import Iterator, Mapping

from nngate.config.settings import ToolchainTable
from nngate.runners.attempt import Attempt
from nngate.units import MILLISECONDS

# By the end of a group's name: the metric's unit, and the factor to it.
_UNITS = {
    **{unit: ("ms", scale) for unit, scale in MILLISECONDS.items()},
    **{f"{k}{b}": ("bytes", 1024**n) for n, k in enumerate("kmg", 1) for b in ("b", "ib")},
}
_NUMBER = re.compile(r"(\d+|\d{1,3}([,_' ]\d{3})+)(\.\d*)?(e[+-]?\d{1,2})?", re.IGNORECASE)


def metrics(
    table: ToolchainTable, said: str, so_far: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The figures that the patterns find. Of several for one name, the largest counts."""
    found = dict(so_far or {})
    for pattern in table.metrics:
        for match in re.finditer(pattern, said, re.MULTILINE):
            for group, text in match.groupdict("").items():
                if _NUMBER.fullmatch(text.strip()):
                    name, scale = _metric(group)
                    amount = min(float(re.sub("[,_' ]", "", text)) * scale, 1e18)
                    found[name] = max(amount, found.get(name, 0))
    return found


def cpu_ops(table: ToolchainTable, said: str) -> list[str] | None:
    """An operator for each match. None if the table has no pattern for them."""
    matches = (m for pattern in table.cpu_ops for m in re.finditer(pattern, said, re.MULTILINE))
    return [match["op"] for match in matches if match["op"]] if table.cpu_ops else None


def unmatched(table: ToolchainTable, attempt: Attempt) -> Iterator[str]:
    """A note for each metric that has a pattern, and was not printed."""
    names = (_metric(group)[0] for each in table.metrics for group in re.compile(each).groupindex)
    for name in dict.fromkeys(names):
        if name not in attempt.estimates and name not in attempt.metrics:
            yield f"the pattern in `metrics` found no number for {name}"


def _metric(group: str) -> tuple[str, float]:
    stem, _, unit = group.lower().rpartition("_")
    if stem and unit in _UNITS:
        return f"{stem}_{_UNITS[unit][0]}", _UNITS[unit][1]
    return group.lower(), 1
