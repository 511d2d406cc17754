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


def suite_paths(project: Project) -> list[Path]:
    folders = [root / "suites" for root in project.roots if (root / "suites").is_dir()]
    return [*folders, Path(__file__).with_name("other_suites.py")]


def settings_for(project: Project) -> list[str]:
    """pytest's arguments that depend on where the project lies."""
    first = suite_paths(project)[0]
    return [
        *("-p", "nngate.plugin", f"--nn-project={project.root}"),
        # The settings of whatever else is tested in this folder do not apply.
        *(f"--config-file={os.devnull}", f"--rootdir={project.root}", "-p", "no:cacheprovider"),
        *(f"--confcutdir={first if first.is_dir() else first.parent}", "--import-mode=importlib"),
        *_conftest(project),
    ]


def launch(project: Project, request: Request, more: Sequence[str]) -> int:
    arguments = [
        *settings_for(project),
        *map(str, suite_paths(project)),
        *arguments_for(request),
        *("-q", "-s", "-o", "console_output_style=progress-even-when-capture-no"),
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
