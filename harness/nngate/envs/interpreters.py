"""Finds or installs a Python for a package release that does not run on nngate's own."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from nngate import cache
from nngate.envs.install import run_installer
from nngate.errors import Lost

_CONDAS = ("micromamba", "mamba", "conda")


def minors(wanted: str) -> list[str]:
    """Return the Python minor versions that match `wanted`, newest first."""
    every = (f"3.{minor}" for minor in range(max(sys.version_info.minor, 14), 6, -1))
    return [minor for minor in every if minor in SpecifierSet(wanted)]


def find_python(wanted: str) -> str | None:
    """Return a matching installed Python: nngate's own, or one from PATH, pyenv, uv or conda."""
    if platform.python_version() in SpecifierSet(wanted):
        return sys.executable
    for place in (_on_path, _in_pyenv, _of_uv, _of_conda):
        for minor in minors(wanted):
            for path in place(minor):
                if minor_of(path) == minor:
                    return str(path)
    return None


def minor_of(python: str | Path) -> str:
    return _output(python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")


def obtain_python(wanted: str) -> str:
    """Find a matching Python, or else install one with conda or uv."""
    if found := find_python(wanted):
        return found
    minor = minors(wanted)[0]
    failures = []
    for fetch in (_fetch_with_conda, _fetch_with_uv):
        try:
            return fetch(minor)
        except Lost as error:
            failures.append(str(error))
    raise Lost(f"{how_to_get(wanted)} ({'; '.join(failures)})")


def how_to_get(wanted: str) -> str:
    minor = minors(wanted)[0]
    return (
        f"it needs Python {minor}, and none was found: get one with `pyenv install {minor}`, "
        f"`uv python install {minor}` or `conda create -n py{minor} -c conda-forge python={minor}`"
    )


def conda() -> str | None:
    return next(filter(None, map(shutil.which, _CONDAS)), None)


def _on_path(minor: str) -> Iterator[Path]:
    for folder in os.get_exec_path():
        yield from Path(folder).glob(f"python{minor}")


def _in_pyenv(minor: str) -> list[Path]:
    # pyenv's shims fail for versions that are not selected.
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    return sorted(root.glob(f"versions/*/bin/python{minor}"), reverse=True)


def _of_uv(minor: str) -> list[Path]:
    found = _output(find_uv_bin(), "python", "find", "--managed-python", "--system", minor)
    return [Path(found)] if found else []


def _of_conda(minor: str) -> Iterator[Path]:
    program = conda()
    listing = program and _output(program, "env", "list", "--json")
    try:
        folders = json.loads(listing)["envs"] if listing else []
    except (ValueError, KeyError):
        folders = []
    for folder in (cache.root() / "pythons" / minor / "prefix", *folders):
        yield from Path(folder).glob(f"bin/python{minor}")


def with_conda(prefix: Path, packages: list[str]) -> None:
    """Create an environment from conda-forge. Raises Lost."""
    program, title = conda(), " ".join(packages)
    if program is None:
        raise Lost("conda is not installed")
    cache.progress(f"installing {title} from conda-forge, once")
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = [program, "create", "--yes", "--prefix", str(prefix), *channel]
    run_installer([*command, *packages], {}, prefix.parent, title)


def _fetch_with_conda(minor: str) -> str:
    def create(folder: Path) -> None:
        with_conda(folder / "prefix", [f"python={minor}"])

    def python(folder: Path) -> Path:
        return folder / "prefix" / "bin" / f"python{minor}"

    return str(python(cache.folder("pythons", minor, create, lambda f: python(f).exists())))


def _fetch_with_uv(minor: str) -> str:
    def create(folder: Path) -> None:
        cache.progress(f"installing Python {minor} with uv, once")
        command = [find_uv_bin(), "python", "install", "--no-bin", minor]
        run_installer(command, {}, folder, f"Python {minor}")

    cache.folder("pythons", f"uv-{minor}", create, lambda _: bool(_of_uv(minor)))
    for path in _of_uv(minor):
        return str(path)
    raise Lost(f"uv has no Python {minor}")


def _output(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()
