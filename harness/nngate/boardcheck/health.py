"""Health checks for a board's bring-up. Each returns its observations, or raises Lost."""

import random
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from nngate.boards import runtime, survey
from nngate.boards.board import Board
from nngate.config.tools import Tool
from nngate.errors import Lost
from nngate.results import Outcome, Stage, Status
from nngate.units import show_size

FEWEST_READINGS = 6
_HOTTEST = 95  # °C. Most SoCs throttle from 85, and shut down near 110.
_LEAST_ROOM = 32 << 20
_LEAK = 8 << 20
_DRIFT = 1.5
_SAME_NPU = {"rk3568": "rk3566", "rk356x": "rk3566", "rk3582": "rk3588", "rv1103": "rv1106"}


def reachable(board: Board) -> list[str]:
    return [f"leased, and working in {board.connection.work.parent}"]


def system(board: Board) -> list[str]:
    found = survey.take(board.connection)
    if (found.celsius or 0) > _HOTTEST:
        raise Lost(f"it is at {found.celsius:.0f} °C before any work")
    for what, free in (("memory", found.free_memory), ("disk", found.free_disk)):
        if free is not None and free < _LEAST_ROOM:
            raise Lost(f"it has only {show_size(free)} of free {what}")
    return found.lines()


def runtime_fits(board: Board, tool: Tool, versions: Mapping[str, str]) -> list[str]:
    if tool.adapter is None:
        folder, program = runtime.send_files(board, tool, list(tool.table.files)), tool.table.run[0]
        find = f"{shlex.join(['cd', str(folder)])} && {shlex.join(['command', '-v', program])}"
        if "{" not in program and board.connection.run(find).code:
            raise Lost(f"{program} is not on the board: list it in the toolchain's `files`")
        return [f"{program} is there"]
    there, here = versions["runtime"], versions.get("host", versions["version"])
    if tool.facts.runtime:  # Such a runtime runs models compiled for one chip.
        found, chip = survey.take(board.connection), str(tool.options["platform"]).lower()
        if found.soc and _family(chip) not in map(_family, re.split(r"\W", found.soc.lower())):
            raise Lost(
                f"{tool.name} builds for {chip}, and the board is a {found.soc}: see `platform`"
            )
        if _older(there, here):
            raise Lost(
                f"its runtime {there} is older than {tool.name} {here}, whose files it may refuse"
            )
    alike = "as on this host" if there == here else f"and this host converts with {here}"
    return [f"runtime {there}, {alike}; Python {versions['board_python']}"]


def _family(chip: str) -> str:
    """Chips of one family run the same files. A letter at the end names only a package."""
    bare = re.sub(r"(?<=\d{4})(?!b$)[a-z]\d?$", "", chip)
    return _SAME_NPU.get(bare, bare)


def _older(one: str, other: str) -> bool:
    try:
        return Version(one).release[:2] < Version(other).release[:2]
    except InvalidVersion:
        return False


def transfer(board: Board) -> list[str]:
    """Check a file's round trip, with every byte value, line endings and many packets."""
    sent = bytes(range(256)) + b"\r\n\n\r\x04\x1a" + random.Random(0).randbytes(2 << 20)
    place = board.connection.work / "transfer"
    board.connection.put(sent, place)
    back = board.connection.get(place)
    board.connection.put(b"", place)
    if back != sent:
        first = next(
            (n for n, (a, b) in enumerate(zip(sent, back, strict=False)) if a != b), len(back)
        )
        raise Lost(f"a file came back changed, from byte {first} on")
    return [f"{show_size(len(sent))} went there and back unchanged"]


@dataclass(frozen=True)
class Reading:
    milliseconds: float | None
    memory: int | None  # The worker's. A command toolchain has no lasting process to measure.
    celsius: float | None


def reading(
    board: Board, seconds: Sequence[float], reported: Mapping[str, float] | None
) -> Reading:
    times = [1000 * each for each in seconds] or [
        t for n, t in (reported or {}).items() if n != "std"
    ]
    memory = board.connection.memory_of(board.connection.token) or None
    return Reading(min(times, default=None), memory, survey.take(board.connection).celsius)


def soaked(readings: Sequence[Reading]) -> Outcome:
    """Check a soak test's readings for overheating, a memory leak and a slowdown.

    The minimum of each third is compared: noise only adds, while a leak raises the minimum.
    """
    third = len(readings) // 3
    parts = readings[:third], readings[third:-third], readings[-third:]
    times = [min((r.milliseconds or 0) for r in part) for part in parts]
    memory = [min((r.memory or 0) for r in part) for part in parts]
    heat = max((r.celsius or 0) for r in readings)
    notes = (
        f"{len(readings)} rounds",
        f"latency: {times[0]:.3g} ms, then {times[2]:.3g} ms" if times[0] else "latency: not told",
        f"memory: {show_size(memory[0])}, then {show_size(memory[2])}"
        if memory[0]
        else "memory: not told",
        f"temperature: up to {heat:.0f} °C" if heat else "temperature: not told",
    )
    if heat > _HOTTEST:
        return Outcome(Status.ERROR, Stage.RUN, f"it heats up to {heat:.0f} °C", notes=notes)
    if min(memory[1] - memory[0], memory[2] - memory[1]) > _LEAK:
        return Outcome(Status.OOM, Stage.RUN, "the runtime's memory keeps growing", notes=notes)
    if times[2] > _DRIFT * times[0] > 0:
        detail = f"it becomes {times[2] / times[0]:.1f} times slower"
        return Outcome(Status.SLOW, Stage.RUN, detail, notes=notes)
    return Outcome(Status.PASS, notes=notes)
