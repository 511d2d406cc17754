"""A vendor's own format, as its adapter or its command declares it."""

from nngate.formats.base import Format


class DeclaredFormat(Format):
    is_opaque = keeps_file_name = True

    def __init__(
        self, name: str, suffixes: tuple[str, ...], side_files: tuple[str, ...], toolchain: str
    ) -> None:
        self._name, self.suffixes, self.side_files = name, suffixes, side_files
        self.default_toolchain = toolchain

    @property
    def name(self) -> str:
        return self._name
