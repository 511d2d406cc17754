"""Fills a folder with a virtual environment, through uv."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from nngate.cache import progress
from nngate.envs.mirrors import uv_settings
from nngate.errors import Lost, one_line
from nngate.targets.log import Log
from nngate.targets.process import Ended, Launch, Limits, Process

_LIMITS = Limits(3600)
_STEP = re.compile(r"^ *((?:Resolved|Downloading|Building|Installed) .*)\n", re.MULTILINE)


def create(folder: Path, title: str, python: str, requirements: Sequence[str]) -> None:
    progress(f"installing {title}, once")
    began = time.monotonic()
    flags, variables = uv_settings()
    # The folder is renamed when it is whole, so it has to be relocatable.
    _uv(["venv", "--relocatable", "--allow-existing", "--python", python, "."], {}, folder, title)
    # uv would trust its own copy of a local wheel whose path and time stamp it has seen before.
    flags += ["--refresh"] * any(map(os.path.isabs, requirements))
    install = ["pip", "install", "--python", "bin/python", "--compile-bytecode", *flags]
    _uv([*install, "--", *requirements], variables, folder, title)
    progress(f"installed {title} in {time.monotonic() - began:.0f} s")


def _uv(arguments: list[str], variables: dict[str, str], folder: Path, title: str) -> None:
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
        with Process(Launch([find_uv_bin(), *arguments], env, folder), log) as process:
            process.on_glance = show_steps
            process.limit(_LIMITS)
            if process.wait():
                words = re.split(r"error:|×", log.text(), maxsplit=1)[-1]
                raise Lost(f"{title} cannot be installed: {one_line(re.sub('[╰├│─▶]', '', words))}")
    except Ended as error:
        raise Lost(f"{title} cannot be installed: {error.detail}") from error
    finally:
        log.close()
