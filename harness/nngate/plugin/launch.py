"""Starts pytest on a project's suites, for `nngate run`."""

import atexit
import gc
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from nngate import cache
from nngate.config.project import BUILT_IN, Project
from nngate.config.request import ONLY_LISTING, Request
from nngate.errors import UsageError, readable
from nngate.plugin import narrowing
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
    """Return the pytest arguments that depend on the project's location."""
    first = suite_paths(project)[0]
    return [
        *("-p", "nngate.plugin", f"--nn-project={project.root}"),
        # Ignore the pytest settings of any other tests in this folder.
        *(f"--config-file={os.devnull}", f"--rootdir={project.root}"),
        *("-o", f"cache_dir={cache.root() / 'pytest' / cache.digest(str(project.root))}"),
        *(f"--confcutdir={first if first.is_dir() else first.parent}", "--import-mode=importlib"),
        *_conftest(project),
    ]


def launch(project: Project, request: Request, more: Sequence[str], own: Sequence[str] = ()) -> int:
    """`more` has further arguments for pytest, and `own` for nngate's plugin."""
    narrowing.check_environment()
    parallel = any(word.startswith(("--numprocesses=", "--tx=")) for word in more)
    if parallel and readable(str(project.root)) != str(project.root):
        raise UsageError(f"{project.root}: xdist needs a path in UTF-8: rename it, or leave -n out")
    ran = _Watcher()
    arguments = [
        *settings_for(project),
        *map(_as_argument, suite_paths(project)),
        *arguments_for(request),
        *own,
        *("-q", "-s", "-o", "console_output_style=progress-even-when-capture-no"),
        *_plugins(project, request, more),
        *more,
    ]
    # pytest would leave its rewritten modules in the installed package, under xdist too.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    gc.freeze()  # pytest's final garbage collections then skip all the imported modules.
    try:
        code = int(pytest.main(arguments, [ran]))
    finally:
        with suppress(OSError):  # pytest-benchmark creates it even if it saves nothing.
            os.rmdir(".benchmarks")
    if not (code or ran.gated or ONLY_LISTING & set(more)):
        raise UsageError(
            "pytest ended without running the gate: see PYTEST_ADDOPTS and its plugins"
        )
    return code


class _Watcher:
    """A plugin that records whether pytest's exit code came from the gate."""

    gated = False

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        controller = config.pluginmanager.get_plugin("nngate-controller")
        self.gated = bool(controller and controller.has_answered)


def _as_argument(path: Path) -> str:
    """Return a form of `path` without `[` or `::`, which pytest reads as part of a test id."""
    for text in (str(path), os.path.relpath(path)):
        if "[" not in text and "::" not in text:
            return text
    folder = path if path.is_dir() else path.parent
    link = Path(tempfile.mkdtemp(prefix="nngate-"), folder.name)
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    link.symlink_to(folder)
    return str(link / path.relative_to(folder))


def _plugins(project: Project, request: Request, more: Sequence[str]) -> list[str]:
    """Return arguments that disable unneeded plugins, unless user code or options may need them.

    Each plugin costs time at startup or for every test.
    """
    words = " ".join([*request.suite, *request.case, *more])
    timed = bool(request.timing_options) or "latency" in words or "benchmark" in words
    own_code = project.root != BUILT_IN and (
        _conftest(project) or (project.root / "suites").exists()
    )
    parallel = [word for word in more if word.startswith(("--numprocesses=", "--tx=", "--dist="))]
    ours = set(more) <= {*parallel, "--co", "--collect-only", "-q", "-v", "-x"}
    if own_code or not ours or os.environ.get("PYTEST_ADDOPTS"):
        return []
    wanted = ["nngate.plugin.fast_protocol"] + ["xdist"] * bool(parallel) + ["benchmark"] * timed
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
