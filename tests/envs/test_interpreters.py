"""An old Python from conda-forge, where the machine has none."""

import os
import shutil

import pytest

from nngate.envs.interpreters import conda

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not conda(), reason="needs micromamba, mamba or conda")
def test_conda_supplies_python_37(project):
    project.write(
        "old.py",
        """
        from nngate.worker.adapter import Toolchain

        FACTS = {"package": "six", "formats": "onnx", "pins": [{"python": "<3.8"}]}

        class Adapter(Toolchain):
            def describe(self):
                return {"version": "1"}

            def run(self, loaded, inputs, job):
                return [-inputs["x"]]
        """,
    )
    project.settings("[toolchains.old]\nadapter = 'old.py'")
    folders = [f for f in os.get_exec_path() if not shutil.which("python3.7", path=f)]
    env = {
        "PATH": os.pathsep.join(folders),
        "PYENV_ROOT": "/nowhere",
        "NNGATE_CACHE_DIR": str(project.root / "cache"),
    }
    run = project.nngate("check", project.model("m"), *project.data(), "--toolchain=old", env=env)

    assert run.only["status"] == "pass", run.only["detail"]
    assert run.only["versions"]["python"].startswith("3.7.")
