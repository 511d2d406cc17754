"""The interpreter that a framework or a toolchain runs in."""

import importlib.metadata
import os
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from nngate import cache
from nngate.config.tools import Tool
from nngate.envs.install import create
from nngate.envs.interpreters import find_python
from nngate.errors import Lost


@dataclass(frozen=True)
class Environment:
    python: Path
    managed: bool = False

    def variables(self) -> dict[str, str]:
        """For a process in it. nngate's own are shielded from the caller's packages."""
        inherited = {**os.environ, "PYTHONUNBUFFERED": "1"}
        if self.managed:
            inherited.pop("PYTHONPATH", None)
            inherited.pop("PYTHONHOME", None)
        return {**inherited, "PATH": f"{self.python.parent}{os.pathsep}{inherited.get('PATH', '')}"}


def environment_for(tool: Tool) -> Environment:
    if tool.table.python:
        return Environment(_own_python(tool, tool.table.python))
    if tool.facts.package is None and not tool.table.install:
        return Environment(Path(sys.executable))
    pins = [
        pin
        for pin in tool.facts.pins
        if not pin.versions
        or (tool.version and SpecifierSet(pin.versions).contains(tool.version, True))
    ]
    beside = ["numpy", *(requirement for pin in pins for requirement in pin.install)]
    python = SpecifierSet(",".join(pin.python for pin in pins))
    if tool.table.install:
        wanted, identity = zip(
            *(_located(tool, entry) for entry in tool.table.install), strict=True
        )
    else:
        wanted = identity = (f"{tool.facts.package}{f'=={tool.version}' if tool.version else ''}",)
        if all(map(_installed, (*wanted, *beside))):
            return Environment(Path(sys.executable))
    key = cache.digest(identity, beside, str(python), sys.version_info[:2], platform.machine())
    title = tool.label if tool.table.install else wanted[0]
    folder = cache.folder(
        "envs",
        f"{title}-{key}",
        lambda draft: create(draft, title, find_python(python), [*wanted, *beside]),
        sound=_usable,
    )
    return Environment(folder / "bin" / "python", managed=True)


def _usable(folder: Path) -> bool:
    return (folder / "bin" / "python").exists()  # A link, which dies with the Python it came from.


def _own_python(tool: Tool, typed: str) -> Path:
    found = shutil.which(tool.located(typed) if os.sep in typed else typed)
    if found is None:
        raise Lost(f"the Python of {tool.name}, {typed}, does not exist or cannot be run")
    return Path(found)


def _located(tool: Tool, entry: str) -> tuple[str, str]:
    """An `install` entry as uv takes it, and what identifies it: for a local file, its content."""
    local = entry.startswith((".", "/", "~")) or entry.endswith((".whl", ".tar.gz", ".zip"))
    if "://" in entry or not (local or os.sep in entry):
        return entry, entry
    path = tool.located(entry)
    if not path.exists():
        raise Lost(f"{tool.name} cannot be installed: {entry} does not exist")
    return str(path), cache.content_digest(path)


def _installed(text: str) -> bool:
    requirement = Requirement(text)
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), True)
    except importlib.metadata.PackageNotFoundError:
        return False
