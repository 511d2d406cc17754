"""`nngate contract`, on adapters that each have one of the usual slips."""

import re

import pytest

ADAPTER = """
    import numpy as np
    import onnxruntime
    from nngate.worker.adapter import Toolchain

    FACTS = {{"formats": ["onnx"], "unsupported": {patterns}}}

    class Adapter(Toolchain):
        kept = None

        def describe(self):
            return {{"version": "1"}}

        def load(self, artifact, job):
            self.first = None
            try:
                self.kept = onnxruntime.InferenceSession(artifact)
            except Exception:
                {on_failure}
            return self.kept

        def run(self, loaded, inputs, job):
            names = [port.name for port in job.outputs]
            {before}
            outputs = loaded.run(names, dict(inputs))
            {after}
            return outputs
"""
SOUND = {"patterns": ["No Op registered"], "on_failure": "raise", "before": "", "after": ""}
SLIPS = {
    "sorted outputs": ({"before": "names.sort()"}, "order of outputs", "in the order [0, 1, 10, 2"),
    "sorted inputs": (
        {"before": "inputs = dict(zip(sorted(inputs), inputs.values()))"},
        "order of inputs",
        "job.place",
    ),
    "channels last": (
        {"after": "outputs = [y.transpose(0, 2, 3, 1) if y.ndim == 4 else y for y in outputs]"},
        "layouts",
        "axes in the order [0, 2, 3, 1]",
    ),
    "all floats": ({"after": "outputs = list(map(np.float32, outputs))"}, "types", "float32"),
    "stale outputs": (
        {"after": "outputs = self.first = self.first or outputs"},
        "second run",
        "run 2 gave the outputs of run 1",
    ),
    "stale model": ({"on_failure": "pass"}, "refusals", "taken with no complaint"),
    "untold refusal": ({"patterns": []}, "refusals", "raise Unsupported"),
}


def checked(project, **slip):
    project.write("acme.py", ADAPTER.format(**SOUND | slip))
    project.settings("[toolchains.acme]\nadapter = 'acme.py'")
    return project.nngate("contract", "--toolchain=acme")


def test_a_sound_adapter_meets_every_point(project):
    run = checked(project)
    assert (run.code, run.stdout.splitlines()[-1]) == (0, "PASSED (exit 0): 16 ok"), run.text


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_named_and_nothing_else(project, name):
    slip, topic, words = SLIPS[name]
    run = checked(project, **slip)

    assert (run.code, set(re.findall(r"^  wrong +([\w ]+):", run.stdout, re.M))) == (1, {topic})
    assert words in run.stdout


def test_an_adapter_that_refuses_all_has_shown_nothing(project):
    run = checked(project, patterns=["never"], before="raise RuntimeError('never')")
    assert run.code == 6
