"""The tools that benchmarks compare with, in an environment of their own."""

import sys
from importlib.metadata import version

from nngate import cache
from nngate.envs import cpu_builds, install
from nngate.envs.recipe import Recipe


def polygraphy():
    """With the releases of onnx and onnxruntime that nngate has."""
    alike = [f"{name}=={version(name)}" for name in ("onnx", "onnxruntime", "ml_dtypes", "numpy")]
    folder = _environment("polygraphy==0.53.6", "onnx_graphsurgeon==0.6.1", "colored", *alike)
    return str(folder / "bin" / "polygraphy")


def nnsmith(onnxruntime):
    """The interpreter that has it, with that release of onnxruntime."""
    beside = ("torch==2.5.1", "onnx==1.17.0", f"onnxruntime=={onnxruntime}")
    return str(_environment("nnsmith==0.1.0", *beside) / "bin" / "python")


def _environment(main, *beside):
    name = f"{main.partition('==')[0]}-{cache.digest((main,), beside)}"
    recipe = Recipe(main, (main,), beside, "", False, "", name, False)

    def create(folder):
        install.create(folder, recipe, sys.executable, cpu_builds.start_with_conda)

    return cache.folder("envs", name, create, lambda path: (path / "bin/python").exists())
