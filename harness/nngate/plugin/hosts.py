"""xdist workers on other machines, each with its own nngate and its own copy of the project."""

import glob
import re
import shlex
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import pytest

from nngate import __version__, cache
from nngate.config.project import Project
from nngate.errors import one_line
from nngate.plugin.launch import settings_for, suite_paths
from nngate.report.folder import this_host

# Runs on the remote host before pytest starts, because pytest would hang on a missing package.
_GREETING = """
try:
    import os
    os.chdir(os.path.expanduser(channel.receive()))
    from nngate.plugin.hosts import about
    channel.send(about())
except Exception as error:
    channel.send({"fault": "%s: %s" % (type(error).__name__, error)})
"""
_PATIENCE = 300


def is_remote(spec: str) -> bool:
    return "popen" not in re.sub(r"^\d+\*", "", spec).split("//")


def about() -> dict[str, Any]:
    project = Project.find(Path.cwd())
    # xdist refuses a path among the arguments.
    paths = shlex.join(glob.escape(str(path)) for path in suite_paths(project))
    return {
        "nngate": __version__,
        "project": _content(project),
        "arguments": [*settings_for(project), "-o", f"testpaths={paths}"],
        "host": this_host(),
    }


def _content(project: Project) -> dict[str, str]:
    """Return digests of the project files that decide a verdict.

    Hosts must agree on them: a host with an older baseline would pass a regression.
    """

    def files(root: Path, name: str) -> Iterator[Path]:
        for path in sorted([root / name, *(root / name).rglob("*")]):
            hidden = any(p.startswith((".", "__pycache__")) for p in path.relative_to(root).parts)
            if path.is_file() and not hidden:
                yield path

    return {
        name: cache.content_digest(*(f for root in project.roots for f in files(root, name)))
        for name in ("nngate.toml", "conftest.py", "suites", "fixtures", "golden")
    }


class Hosts:
    """The controller's plugin that checks and sets up the remote hosts."""

    def __init__(self, config: pytest.Config, project: Project, whole_suites: bool) -> None:
        self.found: dict[str, dict[str, Any]] = {}  # By xdist's name for the worker.
        self._config, self._project, self._whole_suites = config, project, whole_suites
        self._given = config.invocation_params

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        from execnet import HostNotFound

        try:
            yield
        except (HostNotFound, EOFError, OSError) as error:
            raise pytest.UsageError(
                f"a host of --tx cannot be reached, or has no such Python: {one_line(error)}"
            ) from error
        except ValueError as error:
            advice = (
                "with --tx, xdist takes no path as an argument: give pytest -o testpaths=suites"
            )
            raise pytest.UsageError(f"{error}; {advice}") from error

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        # By default xdist copies pytest into the remote folder, and deletes files in its way.
        session: Any = self._config.pluginmanager.get_plugin("dsession")
        if not self._config.option.rsyncdir:
            session.nodemanager.roots = []
        for spec in (spec for spec in specs if not spec.popen):
            usual = spec.chdir == "pyexecnetcache"
            spec.project, spec.chdir = str(self._project.root) if usual else spec.chdir, None

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """Check a new host, and set its worker's arguments, which xdist reads right after this."""
        self._config.invocation_params = self._given
        if gateway.spec.popen:
            return
        channel = gateway.remote_exec(_GREETING)
        channel.send(gateway.spec.project)
        there = channel.receive(_PATIENCE)
        if fault := self._fault(there):
            raise pytest.UsageError(f"the host {gateway.spec.ssh or gateway.id}: {fault}")
        self.found[gateway.id] = there["host"]
        if self._whole_suites:
            own = len(settings_for(self._project)) + len(suite_paths(self._project))
            arguments = (*there["arguments"], *self._given.args[own:])
            self._config.invocation_params = replace(self._given, args=arguments)

    def _fault(self, there: Mapping[str, Any]) -> str:
        if "fault" in there:
            advice = "it needs nngate in the Python of //python=, and the project at //chdir="
            return f"{one_line(there['fault'])}; {advice}"
        if there["nngate"] != __version__:
            return f"it has nngate {there['nngate']}, and this host {__version__}"
        here = _content(self._project)
        other = [name for name in here if there["project"].get(name) != here[name]]
        return f"its {', '.join(other)} must be the same as this host's" if other else ""


def packed(shared: Path, paths: Sequence[Path]) -> dict[str, bytes]:
    """Read the files at or under `paths` for the controller, and delete them from this host."""
    files = {}
    for file in (f for path in paths for f in (path, *path.rglob("*")) if f.is_file()):
        files[file.relative_to(shared).as_posix()] = file.read_bytes()
        file.unlink()
    return files


def unpack(shared: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ValueError(f"a host sent the file {name!r}")
        (shared / name).parent.mkdir(parents=True, exist_ok=True)
        (shared / name).write_bytes(content)
