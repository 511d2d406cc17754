"""Creates a virtual environment and installs its packages, with uv."""

import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from uv import find_uv_bin

from nngate.cache import progress
from nngate.envs.mirrors import NO_PROJECT, uv_settings
from nngate.envs.recipe import Recipe
from nngate.errors import Lost, one_line
from nngate.processes.log import Log
from nngate.processes.process import Ended, Launch, Limits, Process

_LIMITS = Limits(3600)
_STEP = re.compile(r"^ *((?:Resolved|Downloading|Building|Installed) .*)\n", re.MULTILINE)


def create(
    folder: Path, recipe: Recipe, python: str, start: Callable[[Path, Recipe, str], bool]
) -> None:
    """`start` may make the environment itself, in place of an empty one, and then returns True."""
    progress(f"installing {recipe.title}, once")
    if recipe.notice:
        progress(f"  {recipe.notice}")
    began = time.monotonic()
    flags, variables = uv_settings()
    uv = find_uv_bin()
    # The folder is renamed when it is complete, so it has to be relocatable.
    venv = [uv, "venv", NO_PROJECT, "--relocatable", "--allow-existing", "--python", python, "."]
    if not start(folder, recipe, python):
        run_installer(venv, {}, folder, recipe.title)
    # uv would use its cached copy of a local wheel that has the same path and timestamp.
    flags += ["--refresh"] * any(map(os.path.isabs, recipe.main))
    for step in _steps(recipe):
        command = [uv, "pip", "install", "--python", "bin/python", *flags, *step]
        run_installer(command, variables, folder, recipe.title)
    progress(f"installed {recipe.title} in {time.monotonic() - began:.0f} s")


def rehearse(folder: Path, recipe: Recipe, python: str) -> None:
    """Do a dry run of the install. Raise Lost if the packages are not available."""
    for step in _steps(recipe):
        _dry_run(folder, step, python, recipe.title)


def is_on_offer(requirement: str, python: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="nngate-") as folder:
        try:
            _dry_run(Path(folder), ["--no-deps", "--", requirement], python, requirement)
        except Lost:
            return False
    return True


def _dry_run(folder: Path, step: list[str], python: str, title: str) -> None:
    flags, variables = uv_settings()
    command = [find_uv_bin(), "pip", "install", "--dry-run", "--quiet", "--target", "."]
    run_installer([*command, "--python", python, *flags, *step], variables, folder, title)


def _steps(recipe: Recipe) -> list[list[str]]:
    if recipe.main_alone:
        return [["--no-deps", "--", *recipe.main], ["--", *recipe.beside]]
    return [["--", *recipe.main, *recipe.beside]]


def run_installer(command: list[str], variables: dict[str, str], folder: Path, title: str) -> None:
    log = Log(folder / "install.log")
    log.clear()
    shown = 0

    def show_steps() -> None:
        nonlocal shown
        steps = _STEP.findall(log.text())
        for step in steps[shown:]:
            progress(f"  {step}")
        shown = len(steps)

    env = {**os.environ, **variables, "NO_COLOR": "1"}
    try:
        with Process(Launch(command, env, folder), log) as process:
            process.on_glance = show_steps
            process.limit(_LIMITS)
            if process.wait():
                words = re.split(r"error:|×", log.text(), maxsplit=1)[-1]
                raise Lost(f"{title} cannot be installed: {one_line(re.sub('[╰├│─▶]', '', words))}")
    except Ended as error:
        raise Lost(f"{title} cannot be installed: {error.detail}") from error
    finally:
        log.close()
