"""A project: nngate.toml, with the suites, fixtures and goldens beside it."""

from dataclasses import dataclass
from pathlib import Path

from nngate.config import own_formats
from nngate.config.settings import Settings, read_settings
from nngate.files import check_link

SETTINGS = "nngate.toml"
_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the project inside the package; a checkout has it around the package.
BUILT_IN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings

    @classmethod
    def find(cls, start: Path) -> "Project":
        """The project of the nearest nngate.toml at or above `start`, or else `start` itself."""
        start = start.resolve()
        for folder in (start, *start.parents):
            if (folder / SETTINGS).exists() or (folder / SETTINGS).is_symlink():
                return cls(folder, read_settings(folder / SETTINGS))._opened()
        return cls(start, Settings())._opened()

    def _opened(self) -> "Project":
        """Add its toolchains' own formats. Refuse broken symlinks, which would hide cases."""
        own_formats.register(self.settings, self.root)
        for name in ("conftest.py", "suites", "fixtures", "golden", "golden/baselines"):
            check_link(self.root / name)
        return self

    @property
    def roots(self) -> tuple[Path, ...]:
        """The folders that cases, suites and goldens come from, this project's first."""
        alone = self.root == BUILT_IN or not self.settings.builtin
        return (self.root,) if alone else (self.root, BUILT_IN)

    @property
    def settings_file(self) -> Path:
        return self.root / SETTINGS
