"""Models written with the graph builder, and their goldens."""

import json

import numpy as np
import pytest

from kit import TINY_MODEL
from nngate.cases import tensorfile

GOLDEN = "golden/models/tiny.npz"
TINY = ["--case", "models/tiny"]


@pytest.fixture(scope="module")
def recorded(new_workspace):
    workspace = new_workspace()
    workspace.write("fixtures/tiny.py", TINY_MODEL)
    run = workspace.nngate("golden", "record", *TINY)
    assert run.code == 0, run.text
    return (workspace.root / GOLDEN).read_bytes()


@pytest.fixture
def project(project, recorded):
    project.write("fixtures/tiny.py", TINY_MODEL)
    project.write(GOLDEN, "").write_bytes(recorded)
    return project


def test_one_golden_serves_every_opset_and_toolchain(project):
    matrix = ["--opset=11", "--opset=21", "--toolchain=onnxruntime", "--toolchain=openvino"]
    run = project.nngate("run", *TINY, *matrix)

    assert (run.column("status"), run.column("opset"), run.code) == (["pass"] * 4, [11, 21] * 2, 0)
    about = tensorfile.read(project.root / GOLDEN)[1]
    assert (about["format"], len(about["agreed_by"])) == (1, 2)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(np.load(path)["y"].tobytes())] ^= 1
    path.write_bytes(data)


def change_the_case(path):
    (path.parents[2] / "fixtures/tiny.py").write_text(
        f"if True:{TINY_MODEL}".replace("4, 3", "4, 5")
    )


@pytest.mark.parametrize(
    ("harm", "why"),
    [
        (lambda path: path.unlink(), "there is no golden"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged or cut short"),
        (flip_a_bit, "damaged or cut short"),
        (lambda path: np.savez(path, y=np.load(path)["y"]), "not a golden that nngate recorded"),
        (change_the_case, "stale"),
    ],
    ids=["missing", "cut", "one-bit", "foreign", "stale"],
)
def test_a_golden_that_cannot_be_trusted_is_lost(project, harm, why):
    harm(project.root / GOLDEN)
    run = project.nngate("run", *TINY)

    assert (run.only["status"], run.code) == ("lost", 6)
    assert why in run.only["detail"]
    assert project.nngate("golden", "verify", *TINY).code == 1


def test_a_wrong_golden_is_found_and_not_replaced_unasked(project, recorded):
    path = project.root / GOLDEN
    outputs, about = tensorfile.read(path)
    path.write_bytes(wrong := tensorfile.pack({"y": outputs["y"] * 1.01}, about))

    assert project.nngate("golden", "verify", *TINY).code == 1
    assert project.nngate("golden", "record", *TINY).code == 1
    assert path.read_bytes() == wrong
    assert project.nngate("golden", "record", *TINY, "--force").code == 0
    assert path.read_bytes() == recorded


def test_a_suite_without_a_file_is_run_all_the_same(project):
    project.write(
        "fixtures/more.py", TINY_MODEL.replace('"tiny"', '"big", suite="mine", tier="full"')
    )
    assert project.nngate("list", "mine").code == 5
    listed = project.nngate("list", "mine", "--tier", "full", "--op", "conv", "--json")
    assert json.loads(listed.stdout) == [{"case": "mine/big", "suite": "mine", "tier": "full"}]

    run = project.nngate("run", "--case", "mine/big", *TINY)
    assert (run["mine/big"]["status"], run["models/tiny"]["status"]) == ("lost", "pass")


def test_a_fixture_may_declare_where_it_is_invalid(project):
    project.write(
        "fixtures/tiny.py", TINY_MODEL.replace('"tiny"', '"tiny", invalid_in=["onnx>=1.24"]')
    )
    run = project.nngate("run", *TINY, "--opset=999", "--opset=17")
    assert (run.column("status"), run.column("verdict"), run.code) == (
        ["invalid", "pass"],
        ["known", "ok"],
        0,
    )
    assert project.nngate("run", *TINY, "--opset=999").code == 6, "nothing was tested"


def test_an_opset_that_the_framework_lacks_is_invalid(project):
    run = project.nngate("run", *TINY, "--opset=999")
    assert (run.only["status"], run.only["stage"], run.code) == ("invalid", "build", 6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TINY_MODEL.replace("tiny", "resnet50/224", 1), "the case id models/resnet50/224 is taken"),
        (TINY_MODEL.replace('"tiny"', '"../up"'), "line 4: ValueError: the id"),
        ("from nngate import Tolerance\nTolerance(rtol=0.1)", "line 2: reason"),
    ],
)
def test_a_faulty_fixture_gets_one_line(project, text, cause):
    project.write("fixtures/other.py", text)
    assert f"other.py: {cause}" in project.nngate("list", "models").refusal()
