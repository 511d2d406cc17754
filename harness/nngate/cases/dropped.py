"""Model files that were dropped into fixtures/, each of which is a case of the suite `models`."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path

from nngate.cases.case import FileCase
from nngate.cases.pictures import numeric_order
from nngate.errors import UsageError, readable
from nngate.files import check_link, entries
from nngate.formats.model_file import identify, is_model, runs_code

SCRIPT = "repro.py"  # Beside a reduced model. It is for the vendor, and declares no case.
RECORD = "reduced.json"  # It marks a folder that `reduce` or `fuzz` wrote.
_DATA = re.compile(r"(?:(?P<model>.+)\.)?(?P<role>inputs|expected)(?:\.np[yz])?")
_MEANT_AS_DATA = re.compile(
    r"(.+[._-])?(inputs?|expected|outputs?|calibration)([._-]?\d+)?(\.np[yz])"
)
_TEST_DATA = "test_data_set"


def cases_in(
    root: Path, declared: Collection[Path], remarks: list[str], folder: Path | None = None
) -> Iterator[tuple[Path, FileCase]]:
    """Cases for the model files that are not `declared`. Unused data files get a remark."""
    folder = folder or root
    paths = [path for path in entries(folder) if path.name[0] != "_"] if folder.is_dir() else []
    for path in paths:
        check_link(path)
    models = [path for path in paths if not _key(path).startswith(_TEST_DATA) and is_model(path)]
    used: set[Path] = set()
    for path in [path for path in models if runs_code(path)]:
        models.remove(path)
        if path.resolve() not in declared:
            why = "loading it can run code, so declare it with model_file(..., trust=True)"
            remarks.append(f"{readable(str(path))}: {why}")
    for path in paths:
        if path in models and identify(path).path.resolve() not in declared:
            case = _case(root, path, paths, alone=len(models) == 1)
            used.update(case.paths)
            yield path, case
        elif path not in models and path.is_dir() and not _key(path).startswith(_TEST_DATA):
            yield from cases_in(root, declared, remarks, path)
    for path in (path for path in paths if path not in used and path.resolve() not in declared):
        name = _key(path)
        if _DATA.fullmatch(name) or _MEANT_AS_DATA.fullmatch(name) or name.startswith(_TEST_DATA):
            remarks.append(f"{readable(str(path))}: by its name, it is the data of no model")


def _case(root: Path, path: Path, beside: list[Path], alone: bool) -> FileCase:
    # A file called `model` is named after its folder, and has that folder to itself.
    owner = path.stem == "model" and path.parent != root
    stem = path if path.is_dir() else path.with_suffix("")
    parts = [
        re.sub(r"[^\w.+-]+", "-", readable(part, "")).strip(".+-") or "model"
        for part in (path.parent if owner else stem).relative_to(root).parts
    ]
    name = "/".join(parts[1:] if parts[0] == "models" and parts[1:] else parts)
    prefixes = {_key(stem), _key(path), *[None] * (owner or alone)}
    inputs, expected = (_data(beside, prefixes, role) for role in ("inputs", "expected"))
    sets: list[tuple[Path, Path | None]] = [(inputs, expected)] if inputs else []
    if path.with_name(RECORD).exists():  # A finding may need further runs on the loaded model.
        later = sorted(path.parent.glob("inputs-*.npz"), key=numeric_order)
        sets += [(each, each.with_name(each.name.replace("inputs", "expected"))) for each in later]
    folders = sorted(
        (p for p in beside if _key(p).startswith(_TEST_DATA) and p.is_dir()), key=numeric_order
    )
    file = identify(path)
    if folders and file.format.has_test_data:
        if not (owner or alone or any(each.name == f"model.{file.format.name}" for each in beside)):
            raise UsageError(f"{folders[0]}: several models lie beside it; give each a folder")
        sets += [(each, each) for each in folders if owner or alone]
    if sets[1:] and not sets[0][1]:
        raise UsageError(f"{sets[0][0]}: it has no expected outputs, and {sets[1][0].name} has")
    if expected and sets and not inputs:
        raise UsageError(f"{expected}: it has no inputs beside it")
    first = sets[0] if sets else (None, expected)
    return FileCase(
        id=f"models/{name}",
        suite="models",
        file=file,
        inputs=first[0],
        expected=first[1],
        more_data=tuple(sets[1:]),
    )


def _data(beside: list[Path], prefixes: Collection[str | None], role: str) -> Path | None:
    found = [
        path
        for path in beside
        if (match := _DATA.fullmatch(_key(path)))
        and match["role"] == role
        and match["model"] in prefixes
    ]
    if found[1:]:
        raise UsageError(f"{found[0]} and {found[1].name} are both the model's {role}: keep one")
    return found[0] if found else None


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", path.name).lower()
