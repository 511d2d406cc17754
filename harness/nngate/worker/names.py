"""Tensor names, as converters dress them and people mistype them."""

from __future__ import annotations

import difflib
from typing import Iterable


def without_zero(name: str) -> str:
    """TensorFlow calls a node's first output `node:0`, and many of its tools want `node`."""
    return name[: -len(":0")] if name.endswith(":0") else name


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a complaint about `name`: the nearest known one, if any is near."""
    near = difflib.get_close_matches(name, list(known), 1)
    return f": did you mean {near[0]!r}?" if near else ""
