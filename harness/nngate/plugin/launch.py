"""Starts pytest on a project's suites, for `nngate run`."""

import gc
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from nngate.config.project import Project
from nngate.config.request import Request
from nngate.plugin.options import arguments_for


def launch(project: Project, request: Request, more: Sequence[str]) -> int:
    folders = [root / "suites" for root in project.roots if (root / "suites").is_dir()]
    stand_in = Path(__file__).with_name("other_suites.py")
    arguments = [
        *("-p", "nngate.plugin", f"--nn-project={project.root}", *arguments_for(request)),
        # The settings of whatever else is tested in this folder do not apply.
        *("-c", os.devnull, f"--rootdir={project.root}", "-p", "no:cacheprovider"),
        *(f"--confcutdir={folders[0] if folders else stand_in.parent}", "--import-mode=importlib"),
        *("-q", "-s", "-o", "console_output_style=progress-even-when-capture-no"),
        *_conftest(project),
        *map(str, [*folders, stand_in]),
        *more,
    ]
    # pytest would leave its rewritten modules in the installed package, under xdist too.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    gc.freeze()  # Spares pytest's closing collections a walk through every imported module.
    return int(pytest.main(arguments))


def _conftest(project: Project) -> list[str]:
    """Load the project's conftest.py as a plugin, so that it reaches the built-in suites too."""
    file = project.root / "conftest.py"
    if not file.is_file() or not (project.settings_file.exists() or b"nngate" in file.read_bytes()):
        return []
    return ["-o", f"pythonpath={shlex.quote(str(project.root))}", "-p", "conftest"]
