"""The temporary folders of one process."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from nngate.errors import Lost


class Scratch:
    def __init__(self, parent: Path | None = None) -> None:
        self._parent = parent
        self._root: Path | None = None
        self._closed = False
        self._spares: list[Path] = []
        self._numbers = itertools.count()

    def new_folder(self) -> Path:
        """An empty folder, which is kept until `remove`."""
        if self._closed:
            raise Lost("the run is over")
        if self._root is None:
            self._root = Path(tempfile.mkdtemp(prefix="nngate-", dir=self._parent))
        return Path(tempfile.mkdtemp(dir=self._root))

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An empty folder for one `with` block. Old ones are reused, which is far quicker."""
        try:
            spare = self._spares.pop()
            path = spare.with_name(f"folder-{next(self._numbers)}")
            os.rename(spare, path)
        except (IndexError, OSError):
            path = self.new_folder()
        try:
            yield path
        finally:
            try:
                for name in os.listdir(path):
                    os.unlink(os.path.join(path, name))
                self._spares.append(path)
            except OSError:
                shutil.rmtree(path, ignore_errors=True)

    @cached_property
    def shared(self) -> Path:
        """The folder that all processes of a run share. The first process owns it."""
        return self._parent or self.new_folder()

    def refuse_more(self) -> None:
        """From now on `new_folder` raises Lost, so no thread can start another worker."""
        self._closed = True

    def remove(self) -> None:
        if self._root:
            shutil.rmtree(self._root, ignore_errors=True)
            self._root = None
