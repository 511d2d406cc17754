import json

import openvino
import pytest

NETWORK = """(float[N,3,8,8] x) => (float[N,3,8,8] y) {
    a = Relu(x) b = Dropout(a) y = Relu(b)
}"""


def inspect(project, *words):
    run = project.nngate("inspect", *words, "--json")
    assert run.code == 0, run.text
    return json.loads(run.stdout)


def test_an_onnx_model_and_what_openvino_makes_of_it(project):
    found = inspect(project, project.model("net", NETWORK, opset=13))
    assert (found["ops"], found["opset"]) == ({"Relu": 2, "Dropout": 1}, 13)
    assert [found["inputs"][0][key] for key in ("name", "dtype", "shape")] == [
        *("x", "float32", ["N", 3, 8, 8])
    ]
    training, unfixed = found["warnings"]
    assert training.startswith("Dropout: left over")
    assert "--shape x=" in unfixed

    model = openvino.Core().read_model(project.root / "net.onnx")
    openvino.save_model(model, project.root / "net.xml")
    found = inspect(project, "net.xml")
    assert (found["ops"], found["outputs"][0]["shape"]) == ({"ReLU": 2}, [None, 3, 8, 8])
    assert found["producer"].startswith("IR version 11")


def test_an_invalid_model_is_still_shown_and_junk_is_refused(project):
    found = inspect(project, project.model("odd", "(float[2] x) => (float[2] y) { y = Frob(x) }"))
    assert found["ops"] == {"Frob": 1}
    assert "finds fault" in found["warnings"][0]
    project.write("junk.onnx", "junk")
    assert "not an ONNX model" in project.nngate("inspect", "junk.onnx").refusal()


@pytest.mark.slow
def test_baselines_tell_what_fails_and_which_release_is_free_of_it(project):
    for version, faults in (("1.0", {}), ("2.0", {"relu": "segv"})):
        how = {"faults": faults, "env": {"FAULTY_VERSION": version}}
        project.faulty("--case=spec/test_relu", "--case=spec/test_neg", **how)
        assert project.nngate("accept", "nngate-results", "--reason=planted").code == 0

    (known,) = inspect(project, project.model("net", NETWORK), "--toolchain=faulty")["toolchains"]
    (trouble,) = known["troubles"]
    assert (known["baseline"], trouble["ops"], trouble["status"]) == (
        "faulty==2.0",
        ["Relu"],
        "crash",
    )
    assert trouble["free_in"] == ["faulty==1.0"]
    text = project.nngate("inspect", project.model("neg"), "--toolchain=faulty").stdout
    assert "none of its operators is known to fail" in text
