"""The releases of a tool that the package index has."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from packaging.version import InvalidVersion, Version

from nngate.config.tools import Tool
from nngate.envs.interpreters import minors
from nngate.errors import Lost
from nngate.processes.log import last_words


def releases(tool: Tool) -> set[Version]:
    """By pip, with its mirrors and logins. It lists only what fits one Python, so each is asked."""
    packages = {tool.facts.package, *(pin.package for pin in tool.facts.pins)} - {None, ""}
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(_ask, product(map(str, packages), minors(""))))
    listed = re.findall(r"^Available versions: (.*)", "".join(answers), re.MULTILINE)
    if not listed:
        raise Lost(f"the index lists no release of {tool.name}: {last_words(answers[0])}")
    found = set()
    for text in ",".join(listed).split(","):
        try:
            found.add(Version(text))
        except InvalidVersion:
            continue
    return found


def _ask(question: tuple[str, str]) -> str:
    package, python = question
    pip = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    how = [f"--python-version={python}", "--only-binary=:all:", "--ignore-requires-python"]
    done = subprocess.run(
        [*pip, "index", "versions", *how, "--", package],
        capture_output=True,
        text=True,
        check=False,
    )
    return done.stderr + done.stdout
