"""A task measure that a user's model is gated on."""

import math
from dataclasses import dataclass
from pathlib import Path

from nngate.errors import UsageError, unknown
from nngate.files import check_readable

# The least that each must reach, unless the user says otherwise.
STANDARD = {
    "top1": 0.99,
    "embedding": 0.95,
    "next-token": 0.95,
    "detection": 0.9,
    "segmentation": 0.9,
    "psnr": 30.0,
}


@dataclass(frozen=True)
class Measure:
    name: str  # A standard one, or a function in `file`.
    minimum: float | None = None
    file: Path | None = None

    @classmethod
    def parse(cls, text: str, home: Path = Path()) -> "Measure":
        """Read `NAME[=MINIMUM]` or `FILE.py:FUNCTION[=MINIMUM]`. `home` is where FILE starts."""
        file, _, rest = text.strip().rpartition(":")
        name, given, number = (part.strip() for part in rest.partition("="))
        try:
            minimum = float(number) if given else None
        except ValueError:
            minimum = math.nan
        if minimum is not None and not math.isfinite(minimum):
            raise UsageError(f"--measure {text}: after = comes the least that it must reach")
        if file:
            check_readable(home / file)
            return cls(name, minimum, home / file)
        if (name := name.lower()) not in STANDARD:
            raise UsageError(f"{unknown('measure', name, STANDARD)}, or give FILE.py:FUNCTION")
        if minimum is not None and not 0 < minimum <= (math.inf if name == "psnr" else 1):
            scale = "decibels above 0" if name == "psnr" else "a share above 0, and up to 1"
            raise UsageError(f"--measure {text}: give {scale}")
        return cls(name, STANDARD[name] if minimum is None else minimum)

    def __str__(self) -> str:
        words = f"{self.file}:{self.name}" if self.file else self.name
        usual = self.minimum is None or (not self.file and self.minimum == STANDARD[self.name])
        return words if usual else f"{words}={self.minimum:g}"
