"""Handles tensor names that converters change or that users mistype."""

from __future__ import annotations

import difflib
from typing import Collection, Iterable


def without_zero(name: str) -> str:
    """Remove a trailing `:0`. TensorFlow adds it to a first output, but many tools want none."""
    return name[: -len(":0")] if name.endswith(":0") else name


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a "did you mean" suffix with the closest known name, or "" if none is close."""
    near = difflib.get_close_matches(name, list(known), 1)
    return f": did you mean {near[0]!r}?" if near else ""


def unmatched(setting: str, names: Iterable[str], known: Collection[str], what: str) -> list[str]:
    """Return a sentence for each of a setting's names that is not known."""
    return [
        f"{setting} has {name!r}, which is no {what}{suggestion(name, known)}"
        for name in names
        if name not in known
    ]
