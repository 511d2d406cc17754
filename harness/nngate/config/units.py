"""Quantities as people type them."""

import re

from nngate.errors import UsageError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?\s*", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Bytes in `4G`, `4 GiB` or `512mb`. Every unit is a power of 1024, as for memory."""
    match = _SIZE.fullmatch(text)
    size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1)) if match else 0
    if not size:
        raise UsageError(f"{text!r} is not a size such as 512M or 4 GiB")
    return size


def show_size(size: float) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    return f"{size / 2**20:.0f} MiB" if size >= 2**20 else f"{size / 2**10:.0f} KiB"
