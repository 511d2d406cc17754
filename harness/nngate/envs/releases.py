"""Lists the releases of a tool that are on the package index."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

from packaging.version import InvalidVersion, Version

from nngate.config.tools import Tool
from nngate.envs.interpreters import minors
from nngate.errors import Lost
from nngate.processes.log import last_words


def releases(tool: Tool) -> set[Version]:
    """Ask pip for the tool's releases, so that pip's mirrors and logins apply.

    pip lists only the releases for one Python version, so it is asked once for each version.
    """
    packages = {tool.facts.package, *(pin.package for pin in tool.facts.pins)} - {None, ""}
    dated = Version(tool.facts.default_version or "0").is_prerelease  # Then it has no others.
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(partial(_ask, dated), product(map(str, packages), minors(""))))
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


def _ask(prereleases: bool, question: tuple[str, str]) -> str:
    package, python = question
    pip = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    how = [f"--python-version={python}", "--only-binary=:all:", "--ignore-requires-python"]
    done = subprocess.run(
        [*pip, "index", "versions", *how, *["--pre"] * prereleases, "--", package],
        capture_output=True,
        text=True,
        check=False,
    )
    return done.stderr + done.stdout
