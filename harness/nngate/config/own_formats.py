"""Adds the formats that adapters and commands declare to those that nngate knows."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nngate.config import facts
from nngate.config.facts import OwnFormats
from nngate.config.settings import Settings
from nngate.errors import UsageError
from nngate.formats.declared import DeclaredFormat
from nngate.formats.registry import FORMATS, with_suffix


def register(settings: Settings, root: Path) -> None:
    """Raises UsageError if two formats share a suffix, or a name and not their files."""
    for name in [name for name, each in FORMATS.items() if isinstance(each, DeclaredFormat)]:
        del FORMATS[name]  # Another project's.
    for toolchain, formats in _declarations(settings, root):
        for name, own in formats.items():
            new = DeclaredFormat(name, own.suffixes, own.side_files, toolchain)
            for old in filter(None, [FORMATS.get(name), *map(with_suffix, own.suffixes)]):
                if (old.name, old.suffixes, old.side_files) != (name, own.suffixes, own.side_files):
                    raise UsageError(
                        f"{toolchain} declares the format {name} ({', '.join(own.suffixes)}), "
                        f"which clashes with {old.name} ({', '.join(old.suffixes)})"
                    )
            FORMATS.setdefault(name, new)


def _declarations(settings: Settings, root: Path) -> Iterator[tuple[str, OwnFormats]]:
    for name in dict.fromkeys([*settings.toolchains, *sorted(facts.packaged_toolchains())]):
        table = settings.toolchains.get(name)
        if table and table.own_formats:
            yield name, table.own_formats
            continue
        with suppress(UsageError):  # A faulty adapter is reported when it is used.
            file = facts.toolchain_file(name) if name in facts.packaged_toolchains() else None
            file = root / table.adapter if table and table.adapter else file
            yield name, facts.read_adapter(file).facts.own_formats if file else {}
