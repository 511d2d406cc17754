"""A board's hardware and current state. A value that it does not report is None or empty."""

import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass

from nngate.boards.connection import Connection
from nngate.boards.lease import script_of
from nngate.errors import one_line
from nngate.units import show_size

# Other cooling devices are fans, or only show a setting, such as `TCC Offset` or a PCIe speed.
_LIMITS_A_CLOCK = re.compile(r"(?i)freq|processor|powerclamp|idle|^(?:[cgn]pu|cluster)(?!.*fan)")


@dataclass(frozen=True)
class Survey:
    model: str
    soc: str
    kernel: str
    machine: str
    android: str
    cores: int | None
    memory: int | None
    free_memory: int | None
    free_disk: int | None
    governors: list[str]
    cpu_mhz: list[int]
    npu_mhz: list[int]
    celsius: float | None  # Of the hottest zone.
    npu_driver: str
    cpu: str
    slowed: list[str]  # The cooling devices that are limiting a clock now.
    throttles: int  # How often the CPUs have been throttled since the boot.

    @property
    def kind(self) -> str:
        """A label shared by machines on which a model takes the same time."""
        return f"{self.soc or self.cpu or self.model or 'unknown'}, {self.cores} × {self.machine}"

    @property
    def chip(self) -> str:
        """The SoC alone, without the board that it is on."""
        return f"{self.soc.rpartition(' ')[2] or self.cpu or 'unknown'} ({self.machine})"

    def conditions(self) -> dict[str, object]:
        told = ("governors", "cpu_mhz", "npu_mhz", "celsius")
        return {name: getattr(self, name) for name in told if getattr(self, name)}

    def lines(self) -> list[str]:
        def size(count: int | None) -> str:
            return "" if count is None else show_size(count)

        told = {
            "model": self.model,
            "SoC": self.soc,
            "kernel": f"{self.kernel} on {self.machine}, {self.cores} cores",
            "memory": self.memory and f"{size(self.free_memory)} free of {size(self.memory)}",
            "free disk": size(self.free_disk),
            "CPU clocks": self.cpu_mhz and f"{self.cpu_mhz} MHz, {', '.join(self.governors)}",
            "NPU clock": self.npu_mhz and f"{self.npu_mhz} MHz",
            "temperature": self.celsius is not None and f"{self.celsius:.0f} °C",
            "NPU driver": self.npu_driver,
        }
        return [f"{name}: {value or 'not told'}" for name, value in told.items()]


def take(connection: Connection) -> Survey:
    return parse(connection.run(script_of("survey.sh", connection.work)).text)


def of_host(root: str = "") -> Survey:
    said = subprocess.run(
        script_of("survey.sh", ".", root), shell=True, capture_output=True, check=False
    )
    return parse(said.stdout.decode(errors="replace"))


def throttling(before: Survey, after: Survey) -> str:
    """Return the evidence of thermal throttling between two surveys, or "".

    A lower clock alone is no evidence, because governors also change it.
    """
    if slowed := sorted({*before.slowed, *after.slowed}):
        return f"the kernel holds down {', '.join(slowed)}"
    more = after.throttles - before.throttles
    return f"the CPUs counted {more} thermal events" if more > 0 else ""


def free_disk(line: str) -> int | None:
    """The free bytes, from the last line of `df -Pk`."""
    free = re.search(r" \d+ +\d+ +(\d+) +\d+%", line)
    return 1024 * int(free[1]) if free else None


def parse(text: str) -> Survey:
    found: dict[str, list[str]] = defaultdict(list)
    for name, _, value in (line.partition(" ") for line in text.splitlines()):
        found[name.rstrip(":")] += filter(None, [one_line(value)])

    def word(name: str) -> str:
        return next(iter(found[name]), "")

    def numbers(name: str) -> list[int]:
        return [int(match[0]) for each in found[name] if (match := re.match(r"-?\d+", each))]

    def kibibytes(name: str) -> int | None:
        return next((1024 * count for count in numbers(name)), None)

    # Most thermal zones report millidegrees, and some degrees. A dead sensor is out of range.
    heats = [heat for n in numbers("heat") if 0 < (heat := n / 1000 if n > 200 else n) < 150]
    return Survey(
        **{name: word(name) for name in ("model", "soc", "kernel", "machine", "android")},
        cores=next(iter(numbers("cores")), None),
        memory=kibibytes("MemTotal"),
        free_memory=kibibytes("MemAvailable"),
        free_disk=free_disk(word("disk")),
        governors=sorted(set(found["governor"])),
        cpu_mhz=[n // 1000 for n in numbers("cpu_khz")],
        npu_mhz=[n // 10**6 for n in numbers("npu_hz")],
        celsius=max(heats, default=None),
        npu_driver=word("npu_driver"),
        cpu=" ".join(sorted(found["cpu"], key=lambda words: words.startswith("model"))),
        slowed=list(filter(_LIMITS_A_CLOCK.search, found["slowed"])),
        throttles=sum(numbers("throttles")),
    )
