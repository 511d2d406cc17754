"""Finds the formats, and through them the frameworks."""

import pkgutil
from importlib import import_module

from nngate import formats
from nngate.formats.base import COMPILED, Format

DEFAULT_FRAMEWORK = "onnx"

FORMATS: dict[str, Format] = {
    name: module.FORMAT
    for _, name, _ in pkgutil.iter_modules(formats.__path__)
    if name not in ("model_file", "registry", "sniff")  # These import this module.
    and hasattr(module := import_module(f"{formats.__name__}.{name}"), "FORMAT")
}
READERS = {format.reader for format in FORMATS.values()}
# The readers that also build models, and that --framework names. The default comes first.
FRAMEWORKS = (
    DEFAULT_FRAMEWORK,
    *sorted({format.framework for format in FORMATS.values()} - {DEFAULT_FRAMEWORK, COMPILED}),
)


def delivered() -> set[str]:
    """The formats that a toolchain can be given."""
    return {name for format in FORMATS.values() for name in format.exports}


def with_suffix(suffix: str) -> Format | None:
    return next((each for each in FORMATS.values() if suffix.lower() in each.suffixes), None)
