"""A runner names its stages, and keeps the outputs of each sample apart."""

from pathlib import Path

import numpy as np

from nngate.cases.built import Model, Sample, Trial
from nngate.judge.bounds import TABLE
from nngate.judge.compare import compare_trial

COMPILER = """
    from nngate.worker.adapter import Toolchain, Unsupported

    FACTS = {"formats": ["onnx"], "runs": False}

    class Adapter(Toolchain):
        def describe(self):
            return {"version": "1"}

        def convert(self, job):
            if "refused" in job.model:
                raise Unsupported("no Neg", "Neg")
            return job.model
"""


def test_a_toolchain_that_only_converts_never_passes(project):
    project.write("compiler.py", COMPILER)
    project.settings("[toolchains.compiler]\nadapter = 'compiler.py'")
    models = [project.model("taken"), project.model("refused")]
    found = project.nngate("check", *models, "--toolchain=compiler")

    assert found.statuses == {"taken": "compiled", "refused": "unsupported"}


def test_one_sample_cannot_make_up_for_the_outputs_that_another_lacks():
    x = np.ones(2, np.float32)
    ports = [{"name": name, "dtype": "float32", "shape": [2]} for name in "ab"]
    info = {"path": Path(), "format": "onnx", "inputs": [], "ops": [], "types": []}
    trial = Trial(Model.from_info(info | {"outputs": ports}), (Sample({}, {"a": x, "b": x}),) * 2)

    assert compare_trial(trial, [[x, x], [x, x]], TABLE["fp32"]).status == "pass"
    assert compare_trial(trial, [[x], [x, x, x]], TABLE["fp32"]).detail == "1 outputs, expected 2"
