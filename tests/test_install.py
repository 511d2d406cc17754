"""nngate as users get it: installed, and run from an empty folder."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from kit import CHECKOUT, cases
from nngate.envs.mirrors import uv_settings

SOURCES = [
    "harness",
    "suites",
    "fixtures",
    "golden",
    "nngate.toml",
    "pyproject.toml",
    "README.md",
    "LICENSE",
]


def call(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True, env={**os.environ, **uv_settings()[1]})


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_nngate_runs_its_own_project(project, tmp_path, source):
    uv, clone, venv = find_uv_bin(), tmp_path / "clone", tmp_path / "an env"
    clone.mkdir()
    for name in [*SOURCES, ".gitignore"]:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(
            CHECKOUT / name, clone / name
        )
    if source == "wheel":
        call(uv, "build", "--quiet", cwd=clone)  # Through the sdist, so that is whole too.
        (package,) = clone.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Release"]):
            call("git", *step, cwd=clone)
        package = f"git+{clone.as_uri()}"
    call(uv, "venv", "--quiet", "--python", sys.executable, venv, cwd=tmp_path)
    pins = ["--constraint", CHECKOUT / "constraints.txt"]
    call(uv, "pip", "install", "--quiet", "--python", venv, *pins, package, cwd=tmp_path)
    shutil.rmtree(clone)
    (project.root / "nngate.toml").unlink()
    (built_in,) = venv.glob("lib/*/site-packages/nngate/builtin")
    before = sorted(built_in.rglob("*"))

    selection = [
        *cases("abs", "adam"),
        "--case=patterns/Conv-BatchNorm-Relu/3x3",
        "--toolchain=onnxruntime",
    ]
    run = project.nngate("run", *selection, program=[venv / "bin/nngate"])

    assert (sorted(run.column("verdict")), run.code) == (["known", "ok", "ok"], 0)
    assert "warning" not in run.text.lower()
    assert [path.name for path in project.root.iterdir()] == ["nngate-results"]
    assert sorted(built_in.rglob("*")) == before
    assert (built_in.parent / "boards/lease_guard.sh").exists()
