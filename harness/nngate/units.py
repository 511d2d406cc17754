"""Parses and formats sizes, durations, metrics, percentages and CPU lists."""

import math
import re

from nngate.errors import UsageError

_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*([kmgt])(?:i?b)?\s*", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(r"\s*(\d{1,15}(?:\.\d*)?|\.\d+)\s*([^\W\d]+)\s*")
MILLISECONDS = {"s": 1e3, "ms": 1.0, "us": 1e-3}


def parse_size(text: str) -> int:
    """Parse `4G`, `4 GiB` or `512mb` into bytes. Every unit is a power of 1024, as for memory."""
    match = _SIZE.fullmatch(text)
    size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1)) if match else 0
    if not size:
        raise UsageError(f"{text!r} is not a size such as 512M or 4 GiB")
    return size


def show_size(size: float) -> str:
    if size >= 2**30:
        size = min(size, 2**100)
        return f"{size / 2**30:.1f} GiB"
    if size >= 2**20:
        return f"{size / 2**20:.0f} MiB"
    return f"{size / 2**10:.0f} KiB" if size >= 2**10 else f"{size:.0f} B"


def parse_duration(text: str) -> float:
    """Parse `12ms`, `12 ms`, `0.5 s` or `800 µs` into milliseconds."""
    match = _DURATION.fullmatch(text)
    scale = match and MILLISECONDS.get(re.sub("[µμ]", "u", match[2].lower()).replace("sec", "s"))
    if not match or not scale or not float(match[1]):
        raise UsageError(f"{text!r} is not a time such as 12 ms, 800 us or 1.5 s")
    return float(match[1]) * scale


def show_duration(milliseconds: float) -> str:
    if milliseconds >= 999.5:
        return f"{milliseconds / 1000:.2f} s"
    return f"{milliseconds:.3g} ms" if milliseconds >= 0.1 else f"{milliseconds * 1000:.3g} us"


def parse_metric(name: str, given: object) -> float:
    """Parse an amount of a metric, whose name ends in its unit: a number, or one with a unit."""
    if isinstance(given, str) and name.endswith("_ms"):
        return parse_duration(given)
    if isinstance(given, str) and name.endswith("_bytes"):
        plain = re.fullmatch(r"\s*(\d{1,15})\s*(?:b|bytes)\s*", given, re.IGNORECASE)
        return int(plain[1]) if plain else parse_size(given)
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given < math.inf:
        raise UsageError(f"{name} is {given!r}, and must be a number of 0 or more")
    return given


def show_metric(name: str, amount: float) -> str:
    if name.endswith("_ms"):
        return show_duration(amount)
    return f"{amount:,.15g}" + " B" * name.endswith("_bytes")


def parse_percent(option: str, text: str) -> float:
    match = re.fullmatch(r"\s*(\d+[.,]?\d*|\.\d+)\s*%?\s*", text)
    if not match:
        raise UsageError(f"{option} {text}: give a percentage, such as 10 or 2.5%")
    return float(match[1].replace(",", "."))


def parse_cpus(text: str) -> tuple[int, ...]:
    """Parse a list of CPUs in taskset's format: `0,2` or `4-7`."""
    spans = [re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part) for part in text.split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise UsageError(f"{text!r} is not a list of CPUs such as 0,2 or 4-7")
    return tuple(sorted({n for s in spans if s for n in range(int(s[1]), int(s[2] or s[1]) + 1)}))
