"""onnxruntime's session settings, for its adapter and for the script of a reduced model."""

from __future__ import annotations

from typing import Any, Mapping

_SWITCHES = {"true": "1", "false": "0"}


def session_entries(table: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Flatten a TOML table into session config entries, with booleans as "1" and "0".

    onnxruntime takes only "1" as true, and silently ignores unknown keys and values.
    """
    entries = {}
    for key, value in table.items():
        if isinstance(value, dict):  # TOML turns an unquoted dotted key into tables.
            entries.update(session_entries(value, f"{prefix}{key}."))
        else:
            entries[prefix + key] = _SWITCHES.get(str(value).lower(), str(value))
    return entries
