"""The times that a vendor's command prints."""

import math
import re

from nngate.judge.latency import typical
from nngate.runners.attempt import Sampled
from nngate.units import MILLISECONDS

_SCALES = {**MILLISECONDS, "kb": 1 << 10, "mb": 1 << 20}


def read(pattern: str | None, said: str) -> tuple[dict[str, float] | None, Sampled | None]:
    """Parse a command's output into figures by name, and the timings that can be gated.

    Each match of the group `each` is one run. Of any other the last counts, as a warm-up's line
    comes first.
    """
    figures: dict[str, float] = {}
    runs = []
    for match in re.finditer(pattern, said, re.MULTILINE) if pattern else ():
        for group, text in match.groupdict().items():
            name, _, unit = group.rpartition("_")
            if re.fullmatch(r"\d+\.?\d*(e[+-]?\d+)?", text or "", re.IGNORECASE):
                figures[name] = min(float(text) * _SCALES[unit], 1e18)
                runs += [figures[name]] * (name == "each")
    memory = math.ceil(figures.pop("memory", 0)) or None
    if runs:
        return figures, Sampled(runs, memory)
    return figures or None, Sampled(
        [typical(figures)], memory, reported=figures
    ) if figures else None
