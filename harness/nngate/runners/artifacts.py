"""The files that a conversion made."""

import re
from collections.abc import Iterable
from pathlib import Path

from nngate.cases.built import Model
from nngate.formats.registry import with_suffix


def made_in(folder: Path | None) -> list[Path]:
    """The last converter's files. Empty if the model was not converted."""
    made = sorted(folder.glob("artifact*") if folder else (), key=lambda p: p.stat().st_mtime_ns)
    return [path for path in made if path.stem == made[-1].stem]


def size(model: Model, folder: Path | None) -> int:
    """The size of the last converter's files or, if there are none, of the model."""
    return bytes_in(made_in(folder) or [model.path, *side_files(model.path, model)])


def bytes_in(paths: Iterable[Path]) -> int:
    return sum(f.stat().st_size for path in paths for f in (path, *path.rglob("*")) if f.is_file())


def side_files(artifact: Path, model: Model) -> list[Path]:
    """The files that belong to the artifact, such as an .xml's .bin."""
    if artifact == model.path:
        return [artifact.parent / name for name in model.sidecars]
    format = with_suffix(artifact.suffix)
    declared = format.side_files_of(artifact) if format else []
    named = re.compile(
        rf"{re.escape(artifact.name)}.+|{re.escape(artifact.stem)}\.(bin|data|weights|param)"
    )
    return [p for p in artifact.parent.iterdir() if p in declared or named.fullmatch(p.name)]
