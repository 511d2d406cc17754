"""The script that starts a worker: `python boot.py MODE ADAPTER-FILE [REQUESTS-FILE]`.

It makes `nngate.worker` importable without the rest of nngate, and without the site-packages
that nngate is installed in, which hold other releases of the vendor's package.
"""

import os
import sys
import types

if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = sys.modules["nngate"] = types.ModuleType("nngate")
    package.__path__ = [os.path.dirname(here)]

    from nngate.worker.serve import main

    main(*sys.argv[1:])
