"""The artifact cache on a board: uploads each once, and evicts the least recently used."""

import os
import shlex
import threading
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from nngate import cache
from nngate.boards.connection import Connection, Full
from nngate.boards.link import LabFault
from nngate.errors import Lost
from nngate.units import show_size

_MOST_ARTIFACTS = 500  # Even a tiny one takes a disk block or two.


class Store:
    def __init__(self, connection: Connection, space: int) -> None:
        self._connection, self._space = connection, space
        self._sizes: dict[PurePosixPath, int] = {}
        self._in_use: PurePosixPath | None = None
        self._lock = threading.Lock()

    def check_fits(self, size: int) -> None:
        if size > self._space:
            raise LabFault(
                f"the artifact has {show_size(size)}, and `space` allows {show_size(self._space)}"
            )

    def place(self, files: Mapping[str, Path]) -> PurePosixPath:
        """Upload the files unless they are already on the board, and return their folder."""
        with self._lock:
            self._in_use = None
            try:
                self._in_use = self._placed(files)
            except Full:
                self._make_room(-1)
                self._in_use = self._placed(files)
            return self._in_use

    def place_ahead(self, files: Mapping[str, Path]) -> None:
        """Upload the files, if there is room for them beside those that a test is using."""
        with self._lock:
            used = self._sizes.get(self._in_use, 0) if self._in_use else 0
            if used + bytes_of(files) <= self._space:
                self._placed(files)

    def clear(self) -> None:
        with self._lock:
            self._in_use = None
            self._make_room(-1)

    def _placed(self, files: Mapping[str, Path]) -> PurePosixPath:
        key = cache.digest(list(files), cache.content_digest(*files.values()))
        folder, size = self._connection.work / "store" / key, bytes_of(files)
        if self._sizes.pop(folder, None) is None:
            self.check_fits(size)
            self._make_room(self._space - size)
            try:
                for name, file in files.items():
                    self._connection.put(file, folder / name, os.access(file, os.X_OK))
            except Lost:
                self._remove([folder])
                raise
        self._sizes[folder] = size
        return folder

    def _make_room(self, kept: int) -> None:
        most = _MOST_ARTIFACTS if len(self._sizes) < _MOST_ARTIFACTS else _MOST_ARTIFACTS // 2
        gone = []
        for folder in [each for each in self._sizes if each != self._in_use]:
            if sum(self._sizes.values()) > kept or len(self._sizes) > most:
                gone.append(folder)
                del self._sizes[folder]
        self._remove(gone)

    def _remove(self, folders: list[PurePosixPath]) -> None:
        if folders:
            home = shlex.quote(str(folders[0].parent))
            self._connection.run(f"cd {home} && rm -rf {' '.join(f.name for f in folders)}")


def files_under(base: Path, *paths: Path) -> dict[str, Path]:
    """Return the files at or under `paths`, keyed by their path relative to `base`."""
    every = (
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    )
    return {file.relative_to(base).as_posix(): file for file in every if file.is_file()}


def bytes_of(files: Mapping[str, Path]) -> int:
    return sum(file.stat().st_size for file in files.values())
