"""Avoids the CUDA build of torch, which is what a plain install brings on x86-64: some 5 GB."""

from collections.abc import Iterator
from pathlib import Path

from nngate.cache import progress
from nngate.envs import install, interpreters
from nngate.envs.recipe import Recipe
from nngate.errors import Lost

_IN_CONDA = {"torch": "pytorch={version}=cpu_generic*"}


def start_with_conda(folder: Path, recipe: Recipe, python: str) -> bool:
    """Make `folder` an environment with conda-forge's CPU build, if pip's sources have none."""
    wanted = dict(_conda_builds(recipe))
    if recipe.main_alone or all(install.is_on_offer(f"{each}+cpu", python) for each in wanted):
        return False
    try:
        minor = interpreters.minor_of(python)
        interpreters.with_conda(folder / "prefix", [f"python={minor}", *wanted.values()])
    except Lost as error:
        progress(f"  no CPU build was found, so it takes the usual one, which is large: {error}")
        return False
    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to("../prefix/bin/python")
    return True


def _conda_builds(recipe: Recipe) -> Iterator[tuple[str, str]]:
    for text in (*recipe.main, *recipe.beside):
        name, pinned, version = text.partition("==")
        if pinned and name in _IN_CONDA:
            yield text, _IN_CONDA[name].format(version=version)
