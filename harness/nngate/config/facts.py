"""Reads an adapter's FACTS from its source text, so that no vendor code is imported."""

import ast
import importlib.metadata
import importlib.util
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field

from nngate import worker
from nngate.config.schema import OneOrMore, Table
from nngate.errors import UsageError, unknown
from nngate.files import read_text

WORKER = Path(worker.__file__).parent
PRECISIONS = ("fp32", "fp16", "int8")  # From the most exact to the least.


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
    return pattern


def one_of(what: str, known: Callable[[], Collection[str]]) -> AfterValidator:
    def validate(name: str) -> str:
        if name not in known():
            raise ValueError(unknown(what, name, known()))
        return name

    return AfterValidator(validate)


Lower = BeforeValidator(lambda given: given.lower() if isinstance(given, str) else given)
Precision = Annotated[Literal["fp32", "fp16", "int8"], Lower]
FormatName = Annotated[str, Lower]  # Checked once all own formats are known.
_Converter = Annotated[str, one_of("converter", lambda: _adapters("converters"))]
_Runtime = Annotated[str, one_of("runtime", lambda: _adapters("runtimes"))]
Pattern = Annotated[str, AfterValidator(_compiles)]
_Range = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]


class Pin(Table):
    """Extra requirements for some releases of a package."""

    versions: _Range = ""
    precisions: tuple[Precision, ...] = ()
    exporters: tuple[str, ...] = ()
    marker: str = ""
    package: str = ""
    install: tuple[str, ...] = ()
    python: _Range = ""
    framework: str = ""  # The release that its models come from, unless the user names one.
    converter: str = ""  # The version of its converter, unless the user names one.


def _ending(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+", text):
        raise ValueError(f"{text!r} is not the end of a file's name, such as .bin")
    return text if text[0] in "._-" else f".{text}"


def _suffix(text: str) -> str:
    if not re.fullmatch(r"\.\w+", text):
        raise ValueError(f"{text!r} is not one suffix, such as .acme")
    return text.lower()


_Ending = Annotated[str, AfterValidator(_ending)]


class OwnFormat(Table):
    """A kind of file that only its vendor's tools can read."""

    suffixes: Annotated[OneOrMore[Annotated[_Ending, AfterValidator(_suffix)]], Field(min_length=1)]
    side_files: OneOrMore[_Ending] = ()  # Each takes the place of the suffix in a file's name.


OwnFormats = dict[Annotated[str, Lower, Field(pattern=r"^[a-z0-9_-]+$")], OwnFormat]


class Exporter(Table):
    """One of a framework's ways out."""

    writes: FormatName
    reads: FormatName  # The format of the users' files that it takes.
    opset: int | None = None  # Its default.
    versions: _Range = ""  # The releases of the framework that have it.


class Facts(Table):
    """The FACTS of an adapter's file, as docs/adapters.md describes them."""

    package: str | None = None
    default_version: str | None = None
    formats: Annotated[OneOrMore[FormatName], Field(min_length=1)]
    precisions: Annotated[OneOrMore[Precision], Field(min_length=1)] = ("fp32",)
    own_formats: OwnFormats = Field(default_factory=dict)
    converters: dict[str, _Converter] = Field(default_factory=dict)
    converter_options: dict[str, Any] = Field(default_factory=dict)
    exporters: dict[str, Exporter] = Field(default_factory=dict)
    beside_framework: bool = False
    runtime: _Runtime | None = None
    runs: bool = True
    traces: bool = False
    device: str = ""
    channels_last: bool = False
    normalises: bool = False
    keeps_quantised: bool = False
    preload: bool = False
    no_deps: bool = False
    notice: str = ""
    without_vnni: str = ""
    pins: tuple[Pin, ...] = ()
    options: dict[str, Any] = Field(default_factory=dict)
    choices: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    quantiser: dict[str, Any] = Field(default_factory=dict)
    paths: tuple[str, ...] = ()
    unsupported: tuple[Pattern, ...] = ()
    failed: tuple[Pattern, ...] = ()
    out_of_memory: tuple[Pattern, ...] = ()


@dataclass(frozen=True)
class AdapterFile:
    path: Path
    facts: Facts


@cache
def read_adapter(path: Path) -> AdapterFile:
    try:
        for node in ast.parse(read_text(path)).body:
            match node:
                case ast.Assign([ast.Name("FACTS")], value) | ast.AnnAssign(
                    ast.Name("FACTS"), _, ast.expr() as value
                ):
                    return AdapterFile(path, Facts.read(ast.literal_eval(value), path))
    except SyntaxError as error:
        raise UsageError(f"{path}: line {error.lineno}: {error.msg}") from error
    except ValueError as error:
        raise UsageError(f"{path}: FACTS must be written out of plain literals") from error
    raise UsageError(f"{path}: an adapter needs a top-level FACTS = {{...}}")


def worker_adapter(
    role: Literal["frameworks", "converters", "runtimes", "measures"], name: str
) -> AdapterFile:
    return read_adapter(WORKER / role / f"{name}.py")


def toolchain_names() -> set[str]:
    return set(_built_in()) | packaged_toolchains()


def packaged_toolchains() -> set[str]:
    return set(_entry_points()) - set(_built_in())


def toolchain_file(name: str) -> Path | None:
    """The adapter that nngate or an installed package has under this name."""
    if name in _built_in():
        return _built_in()[name]
    return _module_file(_entry_points()[name]) if name in _entry_points() else None


@cache
def _adapters(role: str) -> dict[str, Path]:
    return {path.stem: path for path in (WORKER / role).glob("[!_]*.py")}


@cache
def _built_in() -> dict[str, Path]:
    return {stem.replace("_", "-"): path for stem, path in _adapters("toolchains").items()}


@cache
def _entry_points() -> dict[str, str]:
    points = importlib.metadata.entry_points(group="nngate.toolchains")
    return {point.name.lower(): point.module for point in points}


def _module_file(module: str) -> Path:
    """Find a module without importing the packages above it, which may import the vendor's."""
    top, *parts = module.split(".")
    spec = importlib.util.find_spec(top)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None or spec.origin is None:
        raise UsageError(f"an nngate.toolchains entry point names {module}, which is not installed")
    return Path(spec.origin)
