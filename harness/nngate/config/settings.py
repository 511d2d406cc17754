"""The content of nngate.toml."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from nngate.config.facts import FormatName, Lower, OwnFormats, Pattern, Precision
from nngate.config.quantiser import SchemeTable
from nngate.config.schema import Command, OneOrMore, Table, Tables
from nngate.config.targets import BUILT_IN, SIM, TargetTable
from nngate.config.timing import LatencyTable
from nngate.config.tolerance import Tolerance
from nngate.errors import unknown
from nngate.files import check_format, read_toml

FORMAT = 1
PLACEHOLDERS = (
    "model",
    "artifact",
    "inputs",
    "outputs",
    "precision",
    "threads",
    "calibration",
    "input_names",
    "input_shapes",
    "input_files",
)
_COMMAND_KEYS = {
    "accepts",
    "convert",
    "run",
    "unsupported",
    "precisions",
    "tensors",
    "files",
    "timings",
    "metrics",
    "cpu_ops",
    "own_formats",
    "version",
}
_ADAPTER_KEYS = {"adapter", "install", "python"}


class MatrixRow(Table):
    """One row of the matrix. Every combination of its values is run."""

    framework: OneOrMore[str] = ()
    toolchain: OneOrMore[str] = ()
    target: OneOrMore[str] = ()
    precision: OneOrMore[str] = ()
    opset: OneOrMore[PositiveInt] = ()
    batch: OneOrMore[PositiveInt] = ()
    smoke: OneOrMore[str] = ()  # Its only suites, in a smoke run that selects nothing.


class ToolchainTable(Table):
    kind: Annotated[str, Lower] | None = None
    adapter: str | None = None
    install: OneOrMore[str] = ()
    python: str | None = None
    baseline: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    scheme: SchemeTable | None = None
    accepts: Annotated[OneOrMore[FormatName], Field(min_length=1)] = ("onnx",)
    precisions: Annotated[OneOrMore[Precision], Field(min_length=1)] = ("fp32",)
    convert: Command = ()
    run: Command = ()
    version: Command = ()
    files: OneOrMore[str] = ()
    timings: Pattern | None = None
    metrics: OneOrMore[Pattern] = ()
    cpu_ops: OneOrMore[Pattern] = ()
    own_formats: OwnFormats = Field(default_factory=dict)
    unsupported: OneOrMore[Pattern] = ()
    tensors: Literal["npy", "raw"] = "npy"

    @property
    def formats(self) -> tuple[str, ...]:
        """What a command takes. One that only runs a format of its own takes no other."""
        stated = self.convert or "accepts" in self.model_fields_set
        return self.accepts if stated or not self.own_formats else tuple(self.own_formats)

    @model_validator(mode="before")
    @classmethod
    def _options_are_in_their_table(cls, given: Any) -> Any:
        if isinstance(given, dict) and "env" in given:
            raise ValueError("environment variables go in options: options.env = { NAME = '...' }")
        if isinstance(given, dict) and "quantiser" in given:
            raise ValueError("the quantiser's settings go in options: options.quantiser = { ... }")
        return given

    @field_validator("timings")
    @classmethod
    def _groups_have_units(cls, pattern: str) -> str:
        groups = re.compile(pattern).groupindex
        if not groups or not all(
            re.fullmatch(r"\w+_(s|ms|us)|memory_(kb|mb)", name) for name in groups
        ):
            raise ValueError("each group's name ends in its unit, s, ms or us: (?P<mean_us>...)")
        return pattern

    @field_validator("metrics", "cpu_ops")
    @classmethod
    def _groups_have_names(cls, patterns: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for groups in (re.compile(pattern).groupindex for pattern in patterns):
            if info.field_name == "cpu_ops" and "op" not in groups:
                raise ValueError(r"a pattern needs the operator's name in a group: (?P<op>\w+)")
            if not groups:
                raise ValueError(r"a pattern needs a group for each figure: (?P<cycles>\d+)")
        return patterns

    @field_validator("convert", "run")
    @classmethod
    def _placeholders_are_spelt_right(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        # Other braces are left alone, since arguments may hold scripts or JSON.
        for word in re.findall(r"(?<!\$)\{(\w+)\}", " ".join(command)):
            near = difflib.get_close_matches(word.lower(), PLACEHOLDERS, n=1, cutoff=0.85)
            if near and word not in PLACEHOLDERS:
                raise ValueError(f"unknown placeholder {{{word}}}: did you mean {{{near[0]}}}?")
        return command

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        command = self.kind == "command"
        stray = sorted(self.model_fields_set & (_ADAPTER_KEYS if command else _COMMAND_KEYS))
        if stray and not command and difflib.get_close_matches(self.kind or "", ["command"]):
            raise ValueError(unknown("kind", self.kind or "", ["command"]))
        if stray:
            raise ValueError(
                f'{stray[0]} {"does not go with" if command else "needs"} kind = "command"'
            )
        if command and (self.run or not self.convert) and "{outputs}" not in " ".join(self.run):
            raise ValueError(
                "run must be a command that writes into {outputs}"
                + ", or give convert alone for a gate that only compiles" * (not self.run)
            )
        if command and not self.run and "{artifact}" not in " ".join(self.convert):
            raise ValueError("without run, convert must write {artifact}, to show that it worked")
        for key in ("timings", "files"):
            if getattr(self, key) and not self.run:
                raise ValueError(f"{key} is for the command run, and there is none")
        for pair in (("install", "python"), ("adapter", "kind")):
            if self.model_fields_set.issuperset(pair):
                raise ValueError(f"give {pair[0]} or {pair[1]}, not both")
        return self


class Settings(Table):
    format: int = FORMAT
    builtin: bool = True
    matrix: Tables[MatrixRow] = ()
    toolchains: dict[str, ToolchainTable] = Field(default_factory=dict)
    targets: dict[str, TargetTable] = Field(default_factory=dict)
    tolerance: Tables[Tolerance] = ()
    latency: LatencyTable = Field(default_factory=LatencyTable)
    weights: dict[str, str] = Field(default_factory=dict)  # Local folders, by repository.

    @field_validator("toolchains", "targets")
    @classmethod
    def _names_are_plain(cls, tables: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        lowered = {name.lower(): table for name, table in tables.items()}
        if len(lowered) < len(tables):
            raise ValueError("two have names that differ only in letter case")
        if SIM in lowered and info.field_name == "targets":
            raise ValueError(f"the name {SIM} is taken, by this host")
        for name in lowered:
            if not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]*", name):
                raise ValueError(f"the name {name!r} may hold only letters, digits and _ . + -")
        return lowered

    @model_validator(mode="after")
    def _members_are_boards(self) -> Self:
        boards = {*BUILT_IN, *(n for n, table in self.targets.items() if not table.members)}
        for name, members in ((name, table.members) for name, table in self.targets.items()):
            for member in members:
                if member not in boards:
                    raise ValueError(f"targets.{name}.members: {unknown('board', member, boards)}")
                if members.count(member) > 1:
                    raise ValueError(f"targets.{name}.members: {member} is there twice")
        return self


def read_settings(path: Path) -> Settings:
    given = read_toml(path)
    check_format(path, given.get("format", FORMAT), FORMAT)
    return Settings.read(given, path)
