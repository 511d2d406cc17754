"""The script that starts a worker: `python boot.py MODE ADAPTER-FILE [FILE]`.

It makes `nngate.worker` importable without the rest of nngate, and without the site-packages
that nngate is installed in, which hold other releases of the vendor's package.
"""

import os
import sys
import types
from importlib.machinery import FileFinder, SourceFileLoader


class TracelessLoader(SourceFileLoader):
    """A loader that writes no bytecode, which would end up in the installed package."""

    def set_data(self, *_: object, **__: object) -> None:
        pass


if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = sys.modules["nngate"] = types.ModuleType("nngate")
    package.__path__ = [os.path.dirname(here)]
    for folder in (*package.__path__, *(found[0] for found in os.walk(here))):
        sys.path_importer_cache[folder] = FileFinder(folder, (TracelessLoader, [".py"]))

    # After import, NumPy's BLAS threads busy-wait, and slow the start of other workers.
    ours = "OPENBLAS_THREAD_TIMEOUT" not in os.environ
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    from nngate.worker.serve import main

    if ours:
        del os.environ["OPENBLAS_THREAD_TIMEOUT"]
    main(*sys.argv[1:])
