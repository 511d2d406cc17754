"""How far TFLite's fixed-point kernels may be from the real result, before they round."""

from __future__ import annotations

from typing import Any, Mapping


def slack_of(op: str, options: Mapping[str, Any], x: Any, y: Any) -> float:
    return 0.0
