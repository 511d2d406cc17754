"""A project's baselines, and the choice of the one that judges a toolchain."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from nngate.config.project import Project
from nngate.errors import UsageError
from nngate.judge.baselines import baseline_file
from nngate.judge.baselines.baseline import Baseline, Subject


def folder(root: Path) -> Path:
    return root / "golden" / "baselines"


class BaselineStore:
    def __init__(self, project: Project) -> None:
        self._roots = project.roots
        self._subjects = cache(_subjects)
        self._read = cache(baseline_file.read)

    def exact(self, subject: Subject) -> Baseline | None:
        paths = [path for path, version in self._kin(subject) if version == _version(subject)]
        if len(paths) > 1:
            raise UsageError(f"{paths[0]} and {paths[1]} are both the baseline of {subject}")
        return self._read(paths[0]) if paths else None

    def nearest(self, subject: Subject) -> Baseline | None:
        """The exact baseline, or else that of the nearest older version."""
        wanted = _version(subject)
        if isinstance(wanted, Version):
            older = [v for _, v in self._kin(subject) if isinstance(v, Version) and v <= wanted]
            if older:
                return self.exact(replace(subject, toolchain=f"{subject.name}=={max(older)}"))
        return self.exact(subject)

    def releases(self, subject: Subject) -> list[Baseline]:
        """The baselines of all versions of the subject's toolchain, the oldest first."""
        kin = sorted(
            self._kin(subject), key=lambda pair: (isinstance(pair[1], Version), pair[1] or "")
        )
        return [self._read(path) for path, _ in kin]

    def _kin(self, subject: Subject) -> list[tuple[Path, Version | str | None]]:
        """The baselines that differ from `subject` in version alone."""
        for root in self._roots:
            named = {p: s for p, s in self._subjects(root).items() if s.name == subject.name}
            if named:  # A project's own baselines for a toolchain hide the built-in ones.
                return [
                    (path, _version(other))
                    for path, other in named.items()
                    if replace(other, toolchain=subject.toolchain) == subject
                ]
        return []


def _subjects(root: Path) -> dict[Path, Subject]:
    paths = sorted(folder(root).glob("[!.]*.[tT][xX][tT]"))
    return {path: baseline_file.read_subject(path) for path in paths}


def _version(subject: Subject) -> Version | str | None:
    try:
        return Version(subject.version or "")
    except InvalidVersion:
        return subject.version
