"""Generated graphs, as TensorFlow and PyTorch write them."""

import json
import re
from dataclasses import replace

import pytest

from kit import CHECKOUT, WRONG
from nngate.cases.case import GeneratedCase
from nngate.config.matrix import resolve
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.kinds.generated.graphs import Dropped
from nngate.kinds.pool import Kinds
from nngate.resources import Resources

pytestmark = pytest.mark.slow
TWINS = """
    import numpy as np
    from nngate import data, pattern, tf_ops

    y = tf_ops.tanh.meaning(np.tanh)(data.normal(2, 3))
    pattern("twins", y, tf_ops.identity.meaning(np.copy)(y))
"""


@pytest.mark.parametrize(("framework", "format"), [("tensorflow", "pb"), ("torch", "module")])
def test_the_framework_computes_what_onnx_does(project, monkeypatch, framework, format):
    """A wrong spelling would blame no one, but its graphs would be dropped unseen."""
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    checkout = Project.find(CHECKOUT)
    (cell,) = resolve(checkout, Request(framework=(framework,), toolchain=("openvino",))).cells
    operators, built, wrong = set(), 0, []
    with Resources() as resources:
        kind = Kinds(checkout, resources).of(GeneratedCase.of(0, 0))
        for case in (GeneratedCase.of(0, number) for number in range(1, 500)):
            try:
                kind.confirmed(case, replace(cell, format=format))
            except Dropped as why:
                wrong += [f"{case.id}: {why}"] * bool(
                    re.search(f"{framework}==|foreseen", str(why))
                )
            else:
                operators.update(kind.graph(case).trial.model.ops)
                built += 1
    assert len(wrong) < built / 20, "\n".join(wrong)
    assert (built > 150, len(operators) > 55) == (True, True), (built, len(operators))


def test_a_fault_in_a_pytorch_graph_is_shrunk_by_building_fewer_nodes(project, wrong):
    fault = {"WRONG": "y = y + ('Tanh' in ops) if y.dtype.kind == 'f' else y"}
    search = ["fuzz", WRONG, "--framework=torch+torchscript", "--op=Tanh", "--count=5"]
    run = project.nngate(*search, env=fault)
    assert (run.code, max(map(len, run.column("ops"))) > 3) == (1, True), run.text
    (folder,) = (run.folder / "findings").iterdir()
    assert json.loads((folder / "reduced.json").read_text())["nodes"][-1]["op"] == "Tanh"
    assert folder.name.startswith("mismatch-Tanh-")


def test_two_outputs_that_litert_keeps_in_one_tensor_are_both_read(project):
    project.write("fixtures/mine.py", TWINS)
    assert project.nngate("golden", "record", "--case=patterns/twins").code == 0
    run = project.nngate("run", "--case=patterns/twins", "--toolchain=litert")
    assert run.only["status"] == "pass", run.text


def test_litert_gets_tensorflows_graphs(project):
    run = project.nngate("fuzz", "--toolchain=litert", "--count=10")
    assert set(run.column("framework")) == {"tensorflow==2.22.0"}
    passed = [each for each in run.results if each["status"] == "pass"]
    assert len(passed) > 6
    assert all(each["optimised_ops"] and "tensorflow" in each["reference"] for each in passed)
    again = project.nngate("run", f"--case={passed[0]['case']}", "--toolchain=litert")
    assert again.only["definition"] == passed[0]["definition"]
