"""The artifact cache on a board: uploads each once, and evicts the least recently used."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from nngate import cache
from nngate.boards.connection import Connection, Full
from nngate.boards.link import LabFault
from nngate.errors import Lost
from nngate.units import show_size

Put = Callable[[Path, PurePosixPath], None]
_MOST_ARTIFACTS = 500  # Artifacts. Even a tiny one takes a disk block or two.


class Store:
    def __init__(self, connection: Connection, space: int) -> None:
        self._connection, self._space = connection, space
        self._sizes: dict[PurePosixPath, int] = {}

    def place(self, files: Mapping[str, Path], put: Put) -> PurePosixPath:
        """Upload the files unless they are already on the board, and return their folder."""
        key = cache.digest(list(files), cache.content_digest(*files.values()))
        folder = self._connection.work / "store" / key
        if folder in self._sizes:
            self._sizes[folder] = self._sizes.pop(folder)
            return folder
        size = sum(file.stat().st_size for file in files.values())
        if size > self._space:
            raise LabFault(
                f"the artifact has {show_size(size)}, and `space` allows {show_size(self._space)}"
            )
        self._make_room(self._space - size)
        try:
            self._send(files, folder, put)
        except Full:
            self._make_room(-1)
            self._send(files, folder, put)
        self._sizes[folder] = size
        return folder

    def _send(self, files: Mapping[str, Path], folder: PurePosixPath, put: Put) -> None:
        try:
            for name, file in files.items():
                put(file, folder / name)
        except Lost:
            self._remove([folder])
            raise

    def _make_room(self, kept: int) -> None:
        most, gone = (
            _MOST_ARTIFACTS if len(self._sizes) < _MOST_ARTIFACTS else _MOST_ARTIFACTS // 2,
            [],
        )
        while self._sizes and (sum(self._sizes.values()) > kept or len(self._sizes) > most):
            gone.append(next(iter(self._sizes)))
            del self._sizes[gone[-1]]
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
