"""Starts pytest on a project's suites, for `nngate run`."""

import gc
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from nngate.config.project import BUILT_IN, Project
from nngate.config.request import Request
from nngate.plugin.options import arguments_for

_IDLE_PLUGINS = (
    "logging",
    "warnings",
    "unraisableexception",
    "threadexception",
    "junitxml",
    "doctest",
)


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
        *_plugins(project, request, more),
        *more,
    ]
    # pytest would leave its rewritten modules in the installed package, under xdist too.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    gc.freeze()  # Spares pytest's closing collections a walk through every imported module.
    try:
        return int(pytest.main(arguments))
    finally:
        with suppress(OSError):  # pytest-benchmark makes it, even with nothing to keep.
            os.rmdir(".benchmarks")


def _plugins(project: Project, request: Request, more: Sequence[str]) -> list[str]:
    """Each costs time at the start, or for every test. Only a user's own code may want them all."""
    words = " ".join([*request.suite, *request.case, *more])
    timed = bool(request.timing_options) or "latency" in words or "benchmark" in words
    own_code = project.root != BUILT_IN and (
        _conftest(project) or (project.root / "suites").exists()
    )
    parallel = [word for word in more if word.startswith(("--numprocesses=", "--tx=", "--dist="))]
    ours = set(more) <= {*parallel, "--co", "--collect-only", "-q", "-v", "-x"}
    if own_code or not ours or os.environ.get("PYTEST_ADDOPTS"):
        return []
    wanted = ["nngate.plugin.lean"] + ["xdist"] * bool(parallel) + ["benchmark"] * timed
    return [
        *("--disable-plugin-autoload", "--assert=plain"),
        *(f"-p{name}" for name in wanted),
        *(f"-pno:{name}" for name in _IDLE_PLUGINS),
    ]


def _conftest(project: Project) -> list[str]:
    """Load the project's conftest.py as a plugin, so that it reaches the built-in suites too."""
    file = project.root / "conftest.py"
    if not file.is_file() or not (project.settings_file.exists() or b"nngate" in file.read_bytes()):
        return []
    return ["-o", f"pythonpath={shlex.quote(str(project.root))}", "-p", "conftest"]
