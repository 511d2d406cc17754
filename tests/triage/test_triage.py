"""`reduce`, `inspect` and `bisect` with TensorFlow, and with the package index."""

import json
import sys

import pytest

from kit import buried_pad_maxpool
from nngate.config import tools
from nngate.envs.releases import releases

pytestmark = pytest.mark.slow
PICKY = """
    from nngate.worker.toolchains import openvino

    FACTS = {"formats": ["pb"], "options": {"device": "CPU", "config": {}, "threads": 0,
             "custom_ops": []}}


    class Adapter(openvino.Adapter):
        def run(self, loaded, inputs, job):
            outputs = super().run(loaded, inputs, job)
            with open(job.model, "rb") as file:
                return [x + 1 for x in outputs] if b"\\x12\\x07Sigmoid" in file.read() else outputs
"""
NETWORK = """
    from nngate import model

    @model("small")
    def small(g):
        x = g.relu(g.batch_norm(g.conv(g.image("image", 8), 4, 3)))
        y = g.add(g.resize(x, 16), g.resize(g.sigmoid(x), 16))
        g.output("y", g.dense(g.global_average_pool(y), 5))
"""


def reduced(project):
    return json.loads((project.root / "nngate-reduced/reduced.json").read_text())


@pytest.mark.parametrize("framework", ["tensorflow", "tensorflow==1.15.5"])
def test_a_frozen_graph_is_reduced(project, framework):
    project.write("picky.py", PICKY)
    project.write("fixtures/small.py", NETWORK)
    project.settings('[toolchains.picky]\nadapter = "picky.py"')
    assert project.nngate("golden", "record", "--case=models/small").code == 0
    how = ["--toolchain=picky", f"--framework={framework}"]
    run = project.nngate("reduce", "models/small", *how, "--random-weights")

    assert [node["op"] for node in reduced(project)["nodes"]] == ["Sigmoid"], run.text
    assert project.nngate("-I", "nngate-reduced/repro.py", program=[sys.executable]).code == 1
    files = [f"--{name}=nngate-reduced/{name}.npz" for name in ("inputs", "expected")]
    run = project.nngate("check", "nngate-reduced/model.pb", *files, *how, "--toolchain=openvino")
    assert run.column("status") == ["mismatch", "pass"]
    found = json.loads(project.nngate("inspect", "nngate-reduced/model.pb", "--json").stdout)
    assert found["ops"] == {"Sigmoid": 1}


def test_the_index_gives_the_releases(project):
    ends = ["--good=1.19.2", "--bad=1.22.1", "--toolchain=onnxruntime", "--json"]
    run = project.nngate("bisect", buried_pad_maxpool(project), *ends)
    assert json.loads(run.stdout)["first_bad"] == "1.20.0", run.text


def test_the_index_gives_releases_that_only_an_old_python_has(project):
    listed = set(map(str, releases(tools.reader("tensorflow", project.root))))
    assert {"1.14.0", "1.15.0", "2.12.1", "2.22.0"} <= listed
