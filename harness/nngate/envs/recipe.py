"""The packages and Python version that a framework, a converter or a toolchain needs."""

import importlib.metadata
import os
import platform
import sys
from dataclasses import dataclass
from functools import cache as remembered

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from nngate import cache
from nngate.config.facts import Pin
from nngate.config.tools import Tool
from nngate.errors import Lost


@dataclass(frozen=True)
class Recipe:
    title: str
    main: tuple[str, ...]
    beside: tuple[str, ...]
    python: str
    main_alone: bool  # Install `main` without its dependencies; `beside` replaces them.
    notice: str
    name: str  # The name of its folder in the cache.
    local: bool  # A build from nngate.toml's `install`, not a release.
    content: str = ""  # A digest of `main`, which is the same on every machine.

    def met_here(self) -> bool:
        """Return whether nngate's own interpreter already has all the packages."""
        return not self.local and all(map(_installed, (*self.main, *self.beside)))


def recipe_for(tool: Tool, precision: str | None) -> Recipe | None:
    """Return the tool's recipe, or None if its adapter needs nothing installed."""
    if tool.facts.package is None and not tool.table.install:
        return None
    pins = [pin for pin in tool.pins if _applies(pin, tool, precision)]
    beside = ("numpy", *(requirement for pin in pins for requirement in pin.install))
    python = str(SpecifierSet(",".join(pin.python for pin in pins)))
    if tool.table.install:
        title = tool.label
        main, identity = zip(*(_located(tool, entry) for entry in tool.table.install), strict=True)
    else:
        package = next((pin.package for pin in pins if pin.package), tool.facts.package)
        title = f"{package}=={tool.version}" if tool.version else str(package)
        main = identity = (title,)
    key = cache.digest(identity, beside, python, sys.version_info[:2], platform.machine())
    facts, name = tool.facts, cache.slug(f"{title}-{key}")
    return Recipe(
        title,
        main,
        beside,
        python,
        facts.no_deps,
        facts.notice,
        name,
        bool(tool.table.install),
        cache.digest(identity),
    )


def _applies(pin: Pin, tool: Tool, precision: str | None) -> bool:
    return (
        (not pin.precisions or precision in pin.precisions)
        and (not pin.exporters or tool.exporter in pin.exporters)
        and (not pin.marker or Marker(pin.marker).evaluate())
    )


def _located(tool: Tool, entry: str) -> tuple[str, str]:
    """Return an `install` entry for uv, and its identity: for a local file, a content digest."""
    local = entry.startswith((".", "/", "~")) or entry.endswith((".whl", ".tar.gz", ".zip"))
    if "://" in entry or not (local or os.sep in entry):
        return entry, entry
    path = tool.located(entry)
    if not path.exists():
        raise Lost(f"{tool.name} cannot be installed: {entry} does not exist")
    return str(path), cache.content_digest(path)


@remembered
def _installed(text: str) -> bool:
    requirement = Requirement(text)
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), True)
    except importlib.metadata.PackageNotFoundError:
        return False
