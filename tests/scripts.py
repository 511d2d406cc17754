"""Projects whose toolchain obeys a shell script, and ways to suspend their runs."""

import json
from contextlib import contextmanager, suppress
from textwrap import dedent

import psutil

from kit import TOOLCHAINS

SCRIPTED = "--toolchain=scripted"
# The first inference says that it has begun, and waits to be let go.
WAITS = "[ -e begun ] && exit; touch begun; until [ -e go ]; do sleep 0.05; done"


def scripted(project, script, *tables):
    """Settings with the toolchain `scripted`. Its script runs in the project's folder."""
    file = project.write("script.sh", f"cd '{project.root}'\n{dedent(script)}\n")
    adapter = json.dumps(str(TOOLCHAINS / "scripted.py"))
    table = f"[toolchains.scripted]\nadapter = {adapter}\noptions.env.SCRIPT = '{file}'"
    project.settings(table, *tables)


@contextmanager
def suspended(process):
    """Stop a command that a test has started, and all that descends from it."""
    head = psutil.Process(process.pid)
    head.suspend()
    tree = [head, *head.children(recursive=True)]
    try:
        for each in tree:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in tree:
            with suppress(psutil.NoSuchProcess):
                each.resume()
