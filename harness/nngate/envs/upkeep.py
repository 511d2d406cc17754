"""Lists and removes the entries of the cache."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from nngate import cache

# The cache folder may hold other things too. So only these subfolders are searched, and only
# entries that nngate has marked are touched.
KINDS = ("envs", "pythons", "spec", "weights", "models", "references", "boards")


@dataclass(frozen=True)
class Item:
    path: Path
    size: int
    idle_days: float

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    @property
    def unfinished(self) -> bool:
        return self.path.name.endswith(cache.DRAFT)


def items() -> Iterator[Item]:
    """Yield the cache's entries. A hard-linked file counts only towards the first entry's size."""
    seen: set[tuple[int, int]] = set()
    for kind in KINDS:
        for path in sorted((cache.root() / kind).glob("*")):
            with suppress(FileNotFoundError):  # Another run may be moving it.
                if _is_ours(path):
                    yield Item(
                        path, _size(path, seen), (time.time() - path.stat().st_mtime) / 86400
                    )


def remove(item: Item) -> bool:
    """Remove an entry. Return False if another process is creating it."""
    try:
        with cache.locked(item.path, seconds=0):
            # Rename first, so that an interrupted removal leaves nothing that looks complete.
            draft = (
                item.path if item.unfinished else item.path.with_name(item.path.name + cache.DRAFT)
            )
            if not item.unfinished:
                shutil.rmtree(draft, ignore_errors=True)
                item.path.rename(draft)
            shutil.rmtree(draft, ignore_errors=True)
    except Timeout:
        return False
    return True


def _is_ours(path: Path) -> bool:
    marks = (cache.SEAL, "install.log")
    return path.is_dir() and (
        path.name.endswith(cache.DRAFT) or any((path / m).exists() for m in marks)
    )


def _size(path: Path, seen: set[tuple[int, int]]) -> int:
    total = 0
    for folder, _, names in os.walk(path):
        for name in names:
            found = os.lstat(os.path.join(folder, name))
            if (found.st_dev, found.st_ino) not in seen:
                seen.add((found.st_dev, found.st_ino))
                total += found.st_size
    return total
