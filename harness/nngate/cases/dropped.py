"""Model files that were dropped into fixtures/, each of which is a case of the suite `models`."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from nngate.cases.case import FileCase
from nngate.cases.formats import identify, is_model

SCRIPT = "repro.py"  # Beside a reduced model. It is for the vendor, and declares no case.


def cases_in(folder: Path, declared: Collection[Path]) -> Iterator[tuple[Path, FileCase]]:
    """Those that no fixture has `declared` itself."""
    for path in _models(folder):
        file = identify(path)
        if file.path.resolve() in declared:
            continue
        # A file called `model` is named after its folder, and has that folder to itself.
        alone = path.stem == "model" and path.parent != folder
        named = (
            path.parent if alone else path if path.is_dir() else path.with_suffix("")
        ).relative_to(folder)
        parts = [re.sub(r"[^\w.+-]+", "-", part).strip(".+-") or "model" for part in named.parts]
        name = "/".join(parts[1:] if parts[0] == "models" and parts[1:] else parts)
        prefix = "" if alone else f"{named.name}."
        inputs, expected = (
            _data(path.parent, f"{prefix}{role}") for role in ("inputs", "expected")
        )
        if alone and not inputs and (path.parent / "test_data_set_0").is_dir():
            inputs = expected = path.parent / "test_data_set_0"
        yield (
            path,
            FileCase(
                id=f"models/{name}", suite="models", file=file, inputs=inputs, expected=expected
            ),
        )


def _models(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name.startswith((".", "_", "test_data_set")):
            continue
        if is_model(path):
            yield path
        elif path.is_dir():
            yield from _models(path)


def _data(folder: Path, stem: str) -> Path | None:
    return next(
        (p for end in (".npz", ".npy", "") if (p := folder / f"{stem}{end}").exists()), None
    )
