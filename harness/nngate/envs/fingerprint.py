"""Tells one build of a toolchain from another that has the same name."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nngate.cache import content_digest, digest
from nngate.config.tools import Tool
from nngate.envs.recipe import recipe_for
from nngate.errors import Lost

# Launchers differ between machines, and are not part of the toolchain.
_LAUNCHER = re.compile(r"(ba|da|z)?sh|env|python[\d.]*|perl|java|timeout|nice|taskset|docker|ssh")
_CODE = (".py", ".sh", ".pl", ".jar", ".so")


def fingerprint(tool: Tool, precision: str) -> str:
    """A digest of the tool's commands, and of the wheels and files that the project names."""
    table, wheels = tool.table, ""
    with suppress(Lost):
        recipe = recipe_for(tool, precision) if table.install else None
        wheels = recipe.content if recipe else ""
    files = ""
    with suppress(OSError):  # A program may be runnable and not readable.
        files = content_digest(*_files(tool))
    return digest(table.convert, table.run, wheels, files)


def _files(tool: Tool) -> Iterator[Path]:
    table = tool.table
    yield from map(tool.located, [*filter(None, [table.adapter]), *table.files, *tool.paths])
    for command in filter(None, (table.convert, table.run)):
        program = (
            shutil.which(command[0], path=tool.env.get("PATH")) if "/" not in command[0] else None
        )
        # A word of `sh -c` may be a whole script.
        words = [word for text in command for word in (text, *text.split())]
        for word in filter(None, [program, *words]):
            path = tool.root / word
            if not _LAUNCHER.fullmatch(path.name) and _is_a_program(path):
                yield path


def _is_a_program(path: Path) -> bool:
    """Whether the file is code. A command may write any other file it names, such as a log."""
    return os.path.isfile(path) and (os.access(path, os.X_OK) or path.suffix in _CODE)
