"""Finds a Python for a package release that does not run on this one."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

_MINORS = range(20, 6, -1)


def find_python(wanted: SpecifierSet) -> str:
    """A path or, where this machine has none that fits, a request that uv may download."""
    if platform.python_version() in wanted:
        return sys.executable
    for minor in _MINORS:
        if f"3.{minor}" in wanted:
            for path in _candidates(f"python3.{minor}"):
                if _runs(path):
                    return str(path)
    return str(wanted)


def _candidates(name: str) -> Iterator[Path]:
    if on_path := shutil.which(name):
        yield Path(on_path)
    # pyenv's shims fail for versions that are not selected, so its own folder is searched too.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/*/bin/{name}"), reverse=True)


def _runs(python: Path) -> bool:
    try:
        return subprocess.run([python, "-c", ""], capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
