"""A framework or toolchain as a run uses it: adapter, version and options, all settled."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import TypeAdapter, ValidationError

from nngate.cache import digest
from nngate.config import facts as adapters
from nngate.config.facts import Facts, Pin
from nngate.config.project import Project
from nngate.config.quantiser import QUANTISER, checked
from nngate.config.settings import ToolchainTable
from nngate.config.timing import TimingSetup
from nngate.errors import UsageError, unknown
from nngate.formats.base import COMPILED
from nngate.formats.registry import FORMATS, FRAMEWORKS, delivered

COMMAND = "command"
# The options that every toolchain has, and that the host acts on.
_COMMON: dict[str, Any] = {"env": {}, "format": "", "converter": "", "cpu_fallback": "allow"}
_TYPE_NAMES = {dict: "a table", list: "a list", str: "a string", bool: "true or false"}


@dataclass(frozen=True)
class Tool:
    name: str
    kind: str
    version: str | None  # None where only the installed build can tell.
    facts: Facts = field(compare=False)
    adapter: Path | None = field(compare=False)
    root: Path = field(compare=False)
    table: ToolchainTable = field(default_factory=ToolchainTable, compare=False)
    changed_json: str = "{}"
    pinned: bool = field(default=False, compare=False)  # Whether its version was asked for.
    emulator: tuple[str, ...] = ()  # The command that runs its worker's Python, if any.
    exporter: str = ""  # For a framework that has a choice of them.

    @cached_property
    def label(self) -> str:
        release = f"{self.name}=={self.version}" if self.version else self.name
        return f"{release}+{self.exporter}" if self.exporter else release

    @property
    def formats(self) -> tuple[str, ...]:
        """For a framework: the formats that it writes."""
        chosen = self.facts.exporters.get(self.exporter)
        return (chosen.writes,) if chosen else self.facts.formats

    @property
    def default_opset(self) -> int | None:
        """The default opset of its exporter, if that has one."""
        return self.facts.exporters[self.exporter].opset if self.exporter else None

    @cached_property
    def changed_options(self) -> dict[str, Any]:
        """The options that differ from the adapter's defaults. A baseline is tied to these."""
        return dict(json.loads(self.changed_json))

    @cached_property
    def options(self) -> dict[str, Any]:
        return {**self.facts.options, **self.changed_options}

    @cached_property
    def options_tag(self) -> str:
        return options_tag(self.changed_options)

    @property
    def env(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.options.get("env", {}).items()}

    @property
    def quantiser(self) -> dict[str, Any]:
        """The quantiser's settings that the user gave."""
        own_option = QUANTISER in self.facts.options  # An adapter may mean anything by it.
        return {} if own_option else self.changed_options.get(QUANTISER, {})

    def in_precision(self, precision: str) -> "Tool":
        """The tool without the options that mean nothing in `precision`, so its baselines hold."""
        if precision == "int8" or not self.quantiser:
            return self
        kept = {key: value for key, value in self.changed_options.items() if key != QUANTISER}
        return replace(self, changed_json=json.dumps(kept, sort_keys=True))

    @cached_property
    def pins(self) -> list[Pin]:
        """The pins for its release."""
        return [
            pin
            for pin in self.facts.pins
            if not pin.versions
            or (self.version and SpecifierSet(pin.versions).contains(self.version, True))
        ]

    def located(self, path: str) -> Path:
        """Resolve a path that is given relative to nngate.toml."""
        return self.root / Path(path).expanduser()

    @property
    def paths(self) -> list[str]:
        """The files that the tool's options name."""
        values = (self.options[name] for name in self.facts.paths)
        return [path for v in values for path in (v if isinstance(v, list) else [v]) if path]

    def start_with(
        self, precision: str, place: Callable[[str], PurePath], setup: TimingSetup | None
    ) -> dict[str, Any]:
        """The arguments that start the tool's worker. `place` maps a path to the worker's view."""

        def placed(value: Any) -> Any:
            return (
                list(map(placed, value)) if isinstance(value, list) else value and str(place(value))
            )

        options = {k: placed(v) if k in self.facts.paths else v for k, v in self.options.items()}
        if setup and "threads" in options:
            options["threads"] = setup.threads
        cpus = {"cpus": setup.cpus} if setup and setup.cpus else {}
        return {"options": options, "precision": precision, "is_timed": bool(setup), **cpus}

    @property
    def takes_threads(self) -> bool:
        return "threads" in self.options or any("{threads}" in word for word in self.table.run)


def same_release(found: str, wanted: str | None) -> bool:
    """A build may add to its release's number. Dated builds differ only in their `dev` part."""
    if not wanted:
        return True
    try:
        one, other = Version(found), Version(wanted)
    except InvalidVersion:
        return False
    same_base = Version(one.base_version) == Version(other.base_version)
    return same_base and (None in (one.dev, other.dev) or one.dev == other.dev)


def options_tag(changed: dict[str, Any]) -> str:
    return f"options-{digest(changed)[:8]}" if changed else ""


def split_label(text: str) -> tuple[str, str | None]:
    """Split `NAME` or `NAME==VERSION` into name and version, in lower case."""
    name, pinned, version = (part.strip() for part in text.lower().partition("=="))
    if not name or any(mark in name for mark in "=<>~!@ ") or (pinned and not version):
        raise UsageError(f"{text!r} is not NAME or NAME==VERSION")
    return name, version or None


def framework_name(text: str) -> str:
    return split_label(text)[0].partition("+")[0]


def framework(text: str, project: Project) -> Tool:
    """The framework for `NAME[==VERSION][+EXPORTER]`."""
    name, version = framework_name(text), split_label(text)[1]
    if name not in FRAMEWORKS:
        raise UsageError(unknown("framework", name, FRAMEWORKS))
    known = reader(name, project.root).facts.exporters
    named = re.search(r"\+ *(\w*)", text.lower())
    if named is None or (not known and "+" in (version or "")):
        return reader(name, project.root, version)
    if named[1] not in known:
        raise UsageError(f"{text}: {unknown('exporter', named[1], known)}")
    tool = reader(name, project.root, version and version.partition("+")[0])
    if named[1] not in exporters_of(tool):
        raise UsageError(f"{text}: that exporter needs {name}{known[named[1]].versions}")
    return replace(tool, exporter=named[1])


def exporting(framework: Tool, formats: Sequence[str], source: str = "") -> Tool:
    """The framework with its first exporter for one of `formats`, which go by preference.

    `source` is the format of a user's file. If no exporter fits, the framework is unchanged.
    """
    able = exporters_of(framework, source)
    fitting = (name for format in formats for name, each in able.items() if each.writes == format)
    return replace(framework, exporter=next(fitting, framework.exporter))


def exporters_of(framework: Tool, source: str = "") -> dict[str, adapters.Exporter]:
    """The exporters that this release has. With a `source`, those that take such a file."""
    return {
        name: each
        for name, each in framework.facts.exporters.items()
        if SpecifierSet(each.versions).contains(framework.version or "0", True)
        and (source not in FORMATS or each.reads == source)
    }


@cache
def reader(name: str, root: Path, version: str | None = None) -> Tool:
    """The tool that opens a model file: a framework, or a stand-in if none can read it."""
    if name == COMPILED:
        formats = tuple(each.name for each in FORMATS.values() if each.reader == name)
        return Tool(name, name, None, Facts(formats=formats), None, root)
    file = adapters.worker_adapter("frameworks", name)
    return Tool(name, name, _release(name, version, file.facts), file.facts, file.path, root)


def measures(name: str, root: Path) -> Tool:
    """The worker that computes task measures: `standard`, or a user's `own`."""
    file = adapters.worker_adapter("measures", name)
    return Tool("measures", name, file.facts.default_version, file.facts, file.path, root)


def converter(toolchain: Tool, source: Tool, format: str) -> Tool | None:
    """The converter that runs before the toolchain. None if the toolchain reads `format`."""
    name = toolchain.facts.converters.get(format)
    if name is None:
        return None
    file = adapters.worker_adapter("converters", name)
    paired = next((pin.converter for pin in toolchain.pins if pin.converter), None)
    facts, version = file.facts, toolchain.options.get("converter") or paired
    its_own = {"unsupported": facts.unsupported, "formats": facts.formats}
    if facts.beside_framework:  # It ships with the toolchain, and imports the framework.
        own = Pin(install=(f"{source.facts.package}=={source.version}",))
        pins = (*(pin for pin in toolchain.facts.pins if not pin.precisions), own)
        facts = toolchain.facts.model_copy(
            update={"pins": pins, "beside_framework": True, **its_own}
        )
        title = f"{name}-{source.version}"
        return replace(toolchain, name=title, kind="converter", facts=facts, adapter=file.path)
    if name in FRAMEWORKS:  # It ships with the framework, by default the model's own.
        home = adapters.worker_adapter("frameworks", name).facts
        facts = home.model_copy(update=its_own)
        version = version or (source.version if source.name == name else None)
    tool = Tool(name, "converter", _release(name, version, facts), facts, file.path, toolchain.root)
    options = dict(toolchain.facts.converter_options)
    if file.facts.quantiser and toolchain.quantiser and not toolchain.facts.quantiser:
        options[QUANTISER] = toolchain.quantiser
    return replace(tool, changed_json=json.dumps(options))


def toolchain(text: str, project: Project) -> Tool:
    name, version = split_label(text)
    table = project.settings.toolchains.get(name)
    if table is None and adapters.toolchain_file(name) is None:
        known = adapters.toolchain_names() | set(project.settings.toolchains)
        raise UsageError(unknown("toolchain", name, known))
    return configured(name, version, table or ToolchainTable(), project)


def configured(name: str, version: str | None, table: ToolchainTable, project: Project) -> Tool:
    where = f"{project.settings_file}: toolchains.{name}"
    kind, pinned = table.kind or name, bool(version)
    if kind == COMMAND:
        adapter = None
        facts = Facts(
            formats=table.formats,
            own_formats=table.own_formats,
            precisions=table.precisions,
            unsupported=table.unsupported,
            runs=bool(table.run),
        )
    else:
        adapter = project.root / table.adapter if table.adapter else adapters.toolchain_file(kind)
        if adapter is None:
            raise UsageError(
                f"{where}: {unknown('kind', kind, {COMMAND, *adapters.toolchain_names()})}"
            )
        facts = adapters.read_adapter(adapter).facts
    facts = _with_own_formats(facts, where if adapter is None else str(adapter))
    if table.install or table.python or facts.package is None:
        if version:
            raise UsageError(f"{name} is one fixed build, so it takes no version: use plain {name}")
    else:
        version = _release(name, version, facts)
    if kind == COMMAND and "cpu_fallback" in table.options and not table.cpu_ops:
        raise UsageError(
            f"{where}: without the key cpu_ops, a command does not tell what runs where, "
            "so cpu_fallback does not apply"
        )
    if table.scheme and "int8" not in facts.precisions:
        raise UsageError(f"{where}: a scheme is for int8, which is not among its precisions")
    changed = json.dumps(_changed_options(table.options, facts, where), sort_keys=True, default=str)
    return Tool(name, kind, version, facts, adapter, project.root, table, changed, pinned)


def _with_own_formats(facts: Facts, where: str) -> Facts:
    """A toolchain takes the formats that it declares, whether it lists them or not."""
    for name in facts.formats:
        if name not in (known := {*delivered(), *facts.own_formats}):
            raise UsageError(f"{where}: {unknown('format', name, sorted(known))}")
    taken = tuple(dict.fromkeys([*facts.formats, *facts.own_formats]))
    return facts if taken == facts.formats else facts.model_copy(update={"formats": taken})


def _release(name: str, version: str | None, facts: Facts) -> str | None:
    version = version or facts.default_version
    try:
        return version and str(Version(version))
    except InvalidVersion:
        raise UsageError(f"{name}=={version}: that is not a version number") from None


def _quantiser_keys(facts: Facts) -> dict[str, Any]:
    """The settings of the adapter's own quantiser, or else of its converter's."""
    if QUANTISER in facts.options:
        return {}
    before = (adapters.worker_adapter("converters", name) for name in facts.converters.values())
    return facts.quantiser or next(filter(None, (each.facts.quantiser for each in before)), {})


def _changed_options(given: dict[str, Any], facts: Facts, where: str) -> dict[str, Any]:
    keys = _quantiser_keys(facts) if given else {}
    defaults = {**({QUANTISER: {}} if keys else {}), **facts.options, **_COMMON}
    choices = {**facts.choices, "format": facts.formats, "cpu_fallback": ("allow", "fail")}
    changed = {}
    for key, value in given.items():
        if key not in defaults and key in keys:
            raise UsageError(f"{where}: {key} belongs elsewhere: write options.{QUANTISER}.{key}")
        if key not in defaults:
            raise UsageError(f"{where}: {unknown('option', key, defaults)}")
        default = defaults[key]
        if isinstance(default, list) and isinstance(value, str):
            value = [value]
        try:
            TypeAdapter(type(default)).validate_python(value, strict=True)
        except ValidationError as error:
            wanted = _TYPE_NAMES.get(type(default), "a number")
            raise UsageError(f"{where}: {key} must be {wanted}") from error
        if key == QUANTISER and keys:
            value = checked(value, keys, f"{where}.options.{QUANTISER}")
        if key in choices:
            value = value.lower()
            if value not in choices[key]:
                raise UsageError(f"{where}: {unknown(key, value, choices[key])}")
        if value != default:
            changed[key] = value
    return changed
