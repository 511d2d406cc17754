"""A vendor's own kind of file, which its adapter or its command declares."""

import sys

import numpy as np
import pytest

from kit import X, command_table

ADAPTER = """
    import numpy as np
    from nngate.worker.adapter import Findings, Toolchain

    FACTS = {
        "formats": ["onnx"],
        "own_formats": {"acme": {"suffixes": [".acme"], "side_files": [".weights"]}},
    }

    class Adapter(Toolchain):
        def describe(self):
            return {"version": "1"}

        def convert(self, job):
            raise RuntimeError("its own files need no conversion")

        def load(self, artifact, job):
            return np.fromfile(artifact.rpartition(".")[0] + ".weights", np.float32)

        def examine_loaded(self, loaded, job):
            return Findings(metrics={"arena_bytes": loaded.nbytes})

        def run(self, loaded, inputs, job):
            return [loaded * x for x in inputs.values()]
"""
RUNNER = """
    import sys
    import numpy as np

    factor = np.fromfile(sys.argv[1].removesuffix(".acme") + ".weights", np.float32)
    np.save(sys.argv[3] + "/0.npy", factor * np.load(sys.argv[2] + "/0.npy"))
"""


@pytest.fixture(params=["adapter", "command"])
def acme(project, request):
    project.write("acme.py", ADAPTER if request.param == "adapter" else RUNNER)
    run = [sys.executable, "acme.py", "{artifact}", "{inputs}", "{outputs}"]
    tables = {
        "adapter": "[toolchains.acme]\nadapter = 'acme.py'",
        "command": command_table("acme", convert=["false", "{artifact}"], run=run)
        + "own_formats.acme = { suffixes = 'acme', side_files = '.weights' }",
    }
    project.settings(tables[request.param])
    for name, factor in (("right", -1), ("wrong", 2)):
        (project.root / f"{name}.acme").write_bytes(b"PK\x03\x04 It may look like anything.")
        np.float32([factor]).tofile(project.root / f"{name}.weights")
    return project


def test_such_a_file_is_checked_with_no_toolchain_named(acme):
    run = acme.nngate("check", "right.acme", "wrong.acme", *acme.data())

    assert run.statuses == {"right": "pass", "wrong": "mismatch"}, run.text
    evidence = run.folder / run["wrong.acme"]["evidence"]
    assert {"wrong.acme", "wrong.weights"} <= {path.name for path in evidence.iterdir()}


def test_one_that_is_dropped_into_fixtures_is_a_case(acme):
    folder = acme.root / "fixtures/models"
    folder.mkdir(parents=True)
    for suffix in ("acme", "weights"):
        (acme.root / f"right.{suffix}").rename(folder / f"right.{suffix}")
    np.savez(folder / "right.inputs.npz", x=X)
    np.savez(folder / "right.expected.npz", y=-X)

    assert acme.nngate("run", "--case=models/right", "-n2").statuses == {"right": "pass"}


def test_inspect_finds_no_fault_with_what_it_cannot_read(acme):
    shown = acme.nngate("inspect", "right.acme").stdout
    assert shown.splitlines()[-1].startswith("warning: its inputs, outputs and operators are not")
    assert "fault" not in shown


def test_what_is_missing_is_named(acme):
    assert "--expected" in acme.nngate("check", "right.acme").refusal()
    (acme.root / "right.weights").unlink()
    assert "right.weights" in acme.nngate("check", "right.acme", *acme.data()).refusal()


def test_a_suffix_that_is_taken_is_refused(project):
    table = command_table("acme", run=["run", "{outputs}"])
    project.settings(table + "own_formats.mine.suffixes = ['.ONNX']")
    assert "clashes with onnx" in project.nngate("check", project.model("net")).refusal()
