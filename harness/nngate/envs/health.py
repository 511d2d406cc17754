"""Checks whether an environment exists or can be created."""

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from nngate.config.tools import Tool
from nngate.envs import install, interpreters
from nngate.envs.environment import Environment, existing
from nngate.errors import Lost


@dataclass(frozen=True)
class Health:
    usable: bool
    words: str


def health(tool: Tool, precision: str | None, *, asked_for: bool) -> Health:
    """Check the environment. A package with a licence notice is fetched only if `asked_for`."""
    try:
        if tool.adapter is None:
            return _programs(tool)
        found = existing(tool, precision)
        if isinstance(found, Environment):
            own = found.python == Path(sys.executable)
            return Health(
                True,
                "ready, in nngate's own Python" if own else f"ready, in {found.python.parents[1]}",
            )
        python = interpreters.find_python(found.python)
        if python is None:
            if interpreters.conda():
                minor = interpreters.minors(found.python)[0]
                return Health(True, f"can be made, once conda has fetched Python {minor}")
            return Health(False, f"cannot be made: {interpreters.how_to_get(found.python)}")
        if found.notice and not asked_for:
            return Health(True, f"installed only when asked for by name: {found.notice}")
        with tempfile.TemporaryDirectory(prefix="nngate-") as folder:
            install.rehearse(Path(folder), found, python)
        return Health(True, f"can be made, with {python}")
    except Lost as error:
        return Health(False, f"cannot be made: {error}")


def _programs(tool: Tool) -> Health:
    path = tool.env.get("PATH")
    # A `run` program that comes with `files` is built for a board, so it is not checked here.
    for program, *_ in filter(
        None, (tool.table.convert, () if tool.table.files else tool.table.run)
    ):
        place = tool.located(program) if os.sep in program else program
        if "{" not in program and not shutil.which(place, path=path):
            return Health(False, f"its program {program} is not found")
    return Health(True, "ready, as a command")
