"""What fixtures declare cases with, and the loading of a project's fixtures."""

import importlib
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from packaging.requirements import Requirement
from pydantic import ValidationError

from nngate.cache import digest
from nngate.cases.case import Case, ModelCase, NodeCases
from nngate.cases.graph import Graph
from nngate.config.project import Project
from nngate.config.request import TIERS
from nngate.config.schema import complaint
from nngate.config.tolerance import Tolerance
from nngate.errors import UsageError, one_line, unknown

_Writer = TypeVar("_Writer", bound=Callable[[Graph], None])
_declared: ContextVar[list[Case] | None] = ContextVar("declared", default=None)
_PART = r"\w[\w.+-]*"


def model(
    name: str,
    *,
    suite: str = "models",
    tier: str = "smoke",
    tolerances: Sequence[Tolerance] = (),
    invalid_in: Sequence[str] = (),
) -> Callable[[_Writer], _Writer]:
    """Declare the case `suite/name`, whose layers the decorated function adds to a Graph.

    `invalid_in` lists the framework versions that are known not to build it: `tensorflow<1.14`.
    """

    def declare(write: _Writer) -> _Writer:
        known = tuple(map(Requirement, [invalid_in] if isinstance(invalid_in, str) else invalid_in))
        _add(
            ModelCase(
                id=f"{suite}/{name}",
                suite=suite,
                tier=tier,
                tolerances=(*tolerances,),
                invalid_in=known,
                write=write,
            )
        )
        return write

    return declare


def node_cases(
    *,
    suite: str = "spec",
    tolerances: Sequence[Tolerance] = (),
    beyond_fp16: Iterable[str] = (),
    int8_ops: Iterable[str] = (),
) -> None:
    """Declare all the node cases of whichever onnx version is the framework.

    Those whose names match a glob in `beyond_fp16` are run in fp32 alone. In int8 only those are
    run that hold nothing but `int8_ops`, on float32 data.
    """
    _add(
        NodeCases(
            id=f"{suite}/all",
            suite=suite,
            tolerances=(*tolerances,),
            beyond_fp16=tuple(beyond_fp16),
            int8_ops=frozenset(int8_ops),
        )
    )


def _add(case: Case) -> None:
    if not re.fullmatch(rf"{_PART}(/{_PART})+", case.id) or "/" in case.suite:
        raise ValueError(f"the id {case.id!r} may hold only letters, digits and _ . + - between /")
    if case.tier not in TIERS:
        raise ValueError(unknown("tier", case.tier, TIERS))
    if (declared := _declared.get()) is not None:
        declared.append(case)


def load_cases(project: Project) -> list[Case]:
    """Every case that the fixtures of the project, and of the built-in one, declare."""
    cases: dict[str, Case] = {}
    homes: dict[str, Path] = {}
    for root in reversed(project.roots):
        for file, case in _load_folder(root / "fixtures"):
            if case.id in cases:
                raise UsageError(f"{file}: the case id {case.id} is taken, by {homes[case.id]}")
            cases[case.id], homes[case.id] = case, file
    return list(cases.values())


def _load_folder(folder: Path) -> list[tuple[Path, Case]]:
    found = []
    with _as_package(folder) as package:
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder).with_suffix("").parts
            if any(part.startswith((".", "_")) for part in parts):
                continue
            declared: list[Case] = []
            token = _declared.set(declared)
            try:
                importlib.import_module(".".join((package, *parts)))
            except (Exception, SystemExit) as error:
                raise UsageError(f"{file}: {_fault(error, file)}") from error
            finally:
                _declared.reset(token)
            found += [(file, case) for case in declared]
    return found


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
