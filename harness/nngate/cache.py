"""The disk cache. Each folder is created once, by one process, and appears atomically."""

import hashlib
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from nngate.errors import Lost

DRAFT = ".partial"
SEAL = ".seal.json"


def root() -> Path:
    chosen = os.environ.get("NNGATE_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("nngate")


def digest(*parts: object) -> str:
    """Return a short, stable hash of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def content_digest(*paths: Path) -> str:
    """Return a short, stable hash of the contents of the files at or under `paths`."""
    sums = []
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                with file.open("rb") as stream:
                    sums.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(sums)


def slug(text: str) -> str:
    """Text made safe as one part of a path."""
    return re.sub(r"[^A-Za-z0-9_.+]+", "-", text).strip("-.")[:100]


def progress(message: str) -> None:
    print(f"nngate: {message}", file=sys.stderr, flush=True)


def folder(
    kind: str,
    name: str,
    fill: Callable[[Path], object],
    sound: Callable[[Path], bool] | None = None,
) -> Path:
    """Return the cached folder `kind/name`, which `fill` creates if it is missing or damaged.

    Damage would be blamed on a toolchain, so every file's checksum is verified, unless `sound` is
    given as a cheaper test.
    """
    final = root() / kind / slug(name)
    draft = final.with_name(final.name + DRAFT)
    whole = sound or _checksums_match
    if whole(final):
        mark_used(final)
        return final
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with _waiting(final):
            try:
                if not whole(final):
                    for stale in (final, draft):
                        shutil.rmtree(stale, ignore_errors=True)
                    draft.mkdir()
                    fill(draft)
                    if sound is None:
                        (draft / SEAL).write_text(json.dumps(_checksums(draft)))
                    draft.rename(final)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise Lost(f"cannot write the cache at {final} (see NNGATE_CACHE_DIR): {error}") from error
    return final


def locked(entry: Path, seconds: float = -1) -> AbstractContextManager[object]:
    """Lock an entry and its draft, to create or remove them. Raises TimeoutError."""
    from filelock import FileLock  # Slow to import, and a warm cache needs no lock.

    return FileLock(entry.with_name(f"{entry.name.removesuffix(DRAFT)}.lock")).acquire(seconds)


def _waiting(entry: Path) -> AbstractContextManager[object]:
    try:
        return locked(entry, seconds=1)
    except TimeoutError:
        progress(f"waiting for another process that is making {entry}")
        return locked(entry)


def mark_used(entry: Path) -> None:
    """Update an entry's modification time, so that pruning keeps it."""
    with suppress(OSError):
        entry.touch()


def _checksums_match(path: Path) -> bool:
    try:
        return bool(json.loads((path / SEAL).read_bytes()) == _checksums(path))
    except (OSError, ValueError):
        return False


def _checksums(path: Path) -> dict[str, int]:
    sums = {}
    for file in path.rglob("*"):
        if file.is_file() and file.name != SEAL:
            crc = 0
            with file.open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    crc = zlib.crc32(chunk, crc)
            sums[file.relative_to(path).as_posix()] = crc
    return sums
