"""The tools that benchmarks compare with, in an environment of their own."""

import sys
from importlib.metadata import version

from nngate import cache
from nngate.envs import install
from nngate.envs.recipe import Recipe


def polygraphy():
    """With the releases of onnx and onnxruntime that nngate has."""
    alike = [f"{name}=={version(name)}" for name in ("onnx", "onnxruntime", "ml_dtypes", "numpy")]
    main, beside = ("polygraphy==0.53.6",), ("onnx_graphsurgeon==0.6.1", "colored", *alike)
    name = f"polygraphy-{cache.digest(main, beside)}"
    recipe = Recipe(main[0], main, beside, "", False, "", name, False)

    def create(folder):
        install.create(folder, recipe, sys.executable)

    folder = cache.folder("envs", name, create, lambda path: (path / "bin/python").exists())
    return str(folder / "bin" / "polygraphy")
