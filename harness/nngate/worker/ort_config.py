"""onnxruntime's session settings, for its adapter and for the script of a reduced model."""

from __future__ import annotations

from typing import Any, Mapping

_SWITCHES = {"true": "1", "false": "0"}


def session_entries(table: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """It takes only "1" for true, and ignores any other key or value without a word."""
    entries = {}
    for key, value in table.items():
        if isinstance(value, dict):  # TOML makes tables of a dotted key that has no quotes.
            entries.update(session_entries(value, f"{prefix}{key}."))
        else:
            entries[prefix + key] = _SWITCHES.get(str(value).lower(), str(value))
    return entries
