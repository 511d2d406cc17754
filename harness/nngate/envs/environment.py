"""The interpreter that a framework or a toolchain runs in."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from nngate import cache
from nngate.config.tools import Tool
from nngate.envs import cpu_builds, install
from nngate.envs.interpreters import obtain_python
from nngate.envs.recipe import Recipe, recipe_for
from nngate.errors import Lost

# Let workers cache the bytecode of their imports: far less than an install would compile.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Environment:
    python: Path
    managed: bool = False

    def variables(self) -> dict[str, str]:
        """Return the environment variables for a process.

        An environment that nngate manages does not see the caller's packages.
        """
        kept = {k: v for k, v in os.environ.items() if not (self.managed and k in _NOT_INHERITED)}
        # TensorFlow 1 finds its converter on PATH.
        path = f"{self.python.parent}{os.pathsep}{kept.get('PATH', '')}"
        return {**kept, "PYTHONUNBUFFERED": "1", "PATH": path}


def existing(tool: Tool, precision: str | None) -> Environment | Recipe:
    """Return the tool's environment if it exists, or else the recipe to create it."""
    if tool.table.python:
        return Environment(_own_python(tool, tool.table.python))
    recipe = recipe_for(tool, precision)
    if recipe is None or recipe.met_here():
        return Environment(Path(sys.executable))
    folder = cache.root() / "envs" / recipe.name
    if not _usable(folder):
        return recipe
    cache.mark_used(folder)
    return Environment(_python(folder), managed=True)


def environment_for(tool: Tool, precision: str | None) -> Environment:
    recipe = existing(tool, precision)
    if isinstance(recipe, Environment):
        return recipe

    def create(folder: Path) -> None:
        try:
            python = obtain_python(recipe.python)
        except Lost as error:
            raise Lost(f"{recipe.title} cannot be installed: {error}") from error
        install.create(folder, recipe, python, cpu_builds.start_with_conda)

    return Environment(_python(cache.folder("envs", recipe.name, create, _usable)), managed=True)


def _python(folder: Path) -> Path:
    return folder / "bin" / "python"


def _usable(folder: Path) -> bool:
    return _python(folder).exists()  # A symlink, which breaks if its base Python is removed.


def _own_python(tool: Tool, typed: str) -> Path:
    found = shutil.which(tool.located(typed) if os.sep in typed else typed)
    if found is None:
        raise Lost(f"the Python of {tool.name}, {typed}, does not exist or cannot be run")
    return Path(found)
