"""The changes of `nngate accept` as a patch, for users who have only a CI job's files."""

import difflib
from collections.abc import Sequence

from nngate.cases.case import CHECK
from nngate.config.project import Project
from nngate.errors import UsageError
from nngate.judge.baselines import baseline_file
from nngate.judge.baselines.accept import UNEXPLAINED, updates
from nngate.results import Result, Verdict


def baseline_patch(project: Project, results: Sequence[Result]) -> bytes:
    """A patch for `git apply` or `patch -p1` in the project's folder. Empty if not needed."""
    of_suites = [result for result in results if result.suite != CHECK or result.baseline]
    if not any(r.verdict in (Verdict.REGRESSION, Verdict.NEW, Verdict.FIXED) for r in of_suites):
        return b""
    try:
        changed = [u.baseline for u in updates(project, of_suites, UNEXPLAINED, ()) if u.taken]
    except UsageError:  # `nngate accept` says why.
        return b""
    lines: list[bytes] = []
    for baseline in changed:
        name = baseline.path.relative_to(project.root).as_posix().encode()
        old = baseline.path.read_bytes() if baseline.path.exists() else b""
        sides = (_lines(old), _lines(baseline_file.text_of(baseline).encode()))
        names = (b"a/" + name if old else b"/dev/null", b"b/" + name)
        lines += difflib.diff_bytes(difflib.unified_diff, *sides, *names)
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)


def _lines(text: bytes) -> list[bytes]:
    *whole, rest = text.split(b"\n")
    return [line + b"\n" for line in whole] + [rest] * bool(rest)
