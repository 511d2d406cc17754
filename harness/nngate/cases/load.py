"""Loads a project's fixtures."""

import importlib
import json
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from pydantic import ValidationError

from nngate import __version__, cache
from nngate.cache import content_digest, digest
from nngate.cases import dropped
from nngate.cases.case import SWEPT, Case, FileCase, GeneratedCase
from nngate.cases.declare import collected
from nngate.config.project import BUILT_IN, Project
from nngate.config.schema import complaint
from nngate.errors import Lost, UsageError, one_line
from nngate.files import files_under


@dataclass(frozen=True)
class Catalogue:
    cases: list[Case]
    ids: Collection[str]  # Of every case, loaded or not.
    remarks: Sequence[str] = ()  # About the files that are ignored.

    @property
    def suites(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.ids})


def load_cases(project: Project, wanted: Callable[[str], bool] = bool) -> Catalogue:
    """The cases of the project and of the built-in one: at least those whose ids are `wanted`."""
    cases: list[Case] = []
    homes: dict[str, Path] = {}
    remarks: list[str] = []
    for root in reversed(project.roots):
        folder = root / "fixtures"
        # The built-in files take a second to load, and declare the same whenever they do.
        index = _index(folder) if root == BUILT_IN else {}
        skipped = {folder / name: ids for name, ids in index.items() if not any(map(wanted, ids))}
        found = _load_folder(folder, skipped, remarks)
        named = [(file, name) for file, ids in skipped.items() for name in ids]
        for file, name in [*named, *((file, case.id) for file, case in found)]:
            if name in homes:
                raise UsageError(f"{file}: the case id {name} is taken, by {homes[name]}")
            homes[name] = file
        cases += (case for _, case in found)
    return Catalogue(cases, homes, remarks)


def is_built_in(case: str) -> bool:
    """Whether nngate's own fixtures declare the case, so that it holds nothing of a user's."""
    names = {case.partition(SWEPT)[0], f"{case.partition('/')[0]}/all"}
    return bool(GeneratedCase.among([case])) or not names.isdisjoint(_built_in_ids())


@lru_cache
def _built_in_ids() -> set[str]:
    return {name for ids in _index(BUILT_IN / "fixtures").values() for name in ids}


def _index(folder: Path) -> dict[str, list[str]]:
    """The ids that each Python file declares."""

    def fill(kept: Path) -> None:
        ids: dict[str, list[str]] = {}
        for file, case in _load_folder(folder, (), []):
            if file.suffix == ".py" and not isinstance(case, FileCase):
                ids.setdefault(file.relative_to(folder).as_posix(), []).append(case.id)
        (kept / "index.json").write_text(json.dumps(ids))

    files = sorted(folder.rglob("*.py"))
    key = digest(
        __version__, [f.relative_to(folder).as_posix() for f in files], content_digest(*files)
    )
    try:
        return dict(
            json.loads((cache.folder("spec", f"fixtures-{key}", fill) / "index.json").read_bytes())
        )
    except Lost:
        return {}


def _load_folder(
    folder: Path, skipped: Collection[Path], remarks: list[str]
) -> list[tuple[Path, Case]]:
    found: list[tuple[Path, Case]] = []
    with _as_package(folder) as package:
        files = files_under(folder, lambda path: path.name[0] != "_") if folder.is_dir() else ()
        for file in (file for file in files if file.suffix == ".py"):
            parts = file.relative_to(folder).with_suffix("").parts
            if file in skipped or file.name == dropped.SCRIPT:
                continue
            declared: list[Case] = []
            token = collected.set(declared)
            try:
                importlib.import_module(".".join((package, *parts)))
            except (Exception, SystemExit) as error:
                raise UsageError(f"{file}: {_fault(error, file)}") from error
            finally:
                collected.reset(token)
            found += [(file, case) for case in declared]
    read = {p.resolve() for _, case in found if isinstance(case, FileCase) for p in case.paths}
    return [*found, *dropped.cases_in(folder, read, remarks)]


@contextmanager
def _as_package(folder: Path) -> Iterator[str]:
    """Let fixtures import each other relatively, and leave no trace in the folder or in Python."""
    name = f"nngate_fixtures_{digest(str(folder))}"
    sys.modules[name] = ModuleType(name)
    sys.modules[name].__path__ = [str(folder)]
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        yield name
    finally:
        sys.dont_write_bytecode = before
        for loaded in [module for module in sys.modules if module.startswith(name)]:
            del sys.modules[loaded]


def _fault(error: BaseException, file: Path) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    if isinstance(error, ValidationError):
        what = complaint(error)
    else:
        what = f"{type(error).__name__}: {one_line(error)}"
    return f"line {lines[-1]}: {what}" if lines else what
