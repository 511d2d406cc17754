"""`nngate check` on the files that users bring."""

import pickle

import numpy as np
import onnx
import pytest

from kit import FAULTY, X
from nngate.cases import tensorfile, userdata
from nngate.cases.built import Declared
from nngate.errors import UsageError

DYNAMIC = "(float[N,3,H] x) => (float[N,3,H] y) { y = Neg(x) }"


def with_external_data(project):
    text = "(float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"
    path = project.root / project.model("shift=1", text)
    model = onnx.load(path)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(X[0], "w"))
    onnx.save(model, path, save_as_external_data=True, location="权重 1.bin", size_threshold=0)
    return path.name


def test_with_no_data_the_reference_judges_and_is_seconded_for_onnxruntime(project):
    project.model("ok"), project.model("shift=1")
    run = project.nngate("check", "./ok.onnx", "--toolchain=onnxruntime", "--toolchain=faulty")
    assert (run.column("case"), run.column("status"), run.code) == (
        ["./ok.onnx"] * 2,
        ["pass"] * 2,
        0,
    )
    assert ["reference evaluator" in text for text in run.column("reference")] == [True, False]

    assert (
        project.nngate("check", "shift=1.onnx", "--toolchain=faulty").only["status"] == "mismatch"
    )


def test_outputs_that_show_nothing_are_lost_and_a_broken_model_is_invalid(project):
    head = "(float[2,3] x) => (float[2,3] y)"
    models = [
        project.model("nan", f"{head} {{ a = Exp(x) b = Neg(a) y = Sqrt(b) }}"),
        project.model("noisy", f"{head} {{ r = RandomNormalLike(x) y = Add(x, r) }}"),
        project.model("draw", f"{head} {{ y = RandomUniformLike<low=2.0, high=3.0>(x) }}"),
        project.model("broken", f"{head} {{ y = Add(x, nowhere) }}"),
    ]
    run = project.nngate("check", *models)
    assert (run.column("status"), run.code) == (["lost", "lost", "pass", "invalid"], 6)


def test_a_model_with_a_type_error_is_not_the_toolchains_fault(project):
    text = "(float[2,3] x) => (float[2,3] y) <int64[1] k = {1}> { y = Add(x, k) }"
    run = project.nngate("check", project.model("mixed", text), *project.data())
    assert (run.only["status"], run.only["stage"], run.code) == ("invalid", "build", 6)


def test_external_data_is_followed_and_goes_into_the_evidence(project):
    model = with_external_data(project)
    run = project.nngate("check", model, "--toolchain=onnxruntime", "--toolchain=faulty")

    assert run.column("status") == ["pass", "mismatch"]
    copy = onnx.load(run.folder / run.on("faulty")["evidence"] / "model.onnx")
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(copy.graph.initializer[0]), X[0])

    (project.root / "权重 1.bin").write_bytes(b"cut")
    assert "权重 1.bin is cut short" in project.nngate("check", model).refusal()
    (project.root / "权重 1.bin").unlink()
    assert "权重 1.bin is missing" in project.nngate("check", model).refusal()
    refused = project.nngate("check", "nowhere.onnx")
    assert (refused.code, refused.results) == (4, [])
    kept = (run.folder / "results.jsonl").read_text().splitlines()
    assert len(kept) == 2, "the earlier run is kept"


def test_dynamic_dimensions_are_fixed_by_shape(project):
    model = project.model("shift=1", DYNAMIC)
    assert "taken as N=1, H=16: see --shape" in project.nngate("check", model).only["notes"][0]

    run = project.nngate(
        "check", model, "--shape", "x=2x3x5", "--toolchain=faulty", "--toolchain=openvino"
    )
    assert run.on("faulty")["detail"] == "output y, 30 of 30 values differ"
    assert run.on("faulty")["repro"].endswith("--shape x=2x3x5 --toolchain faulty")
    assert run.on("openvino")["status"] == "pass"


def test_a_test_data_set_folder_gives_inputs_and_outputs(project):
    folder = project.root / "test_data_set_0"
    folder.mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X), folder / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(-X), folder / "output_0.pb")
    run = project.nngate("check", project.model("m"), "--inputs", folder, "--expected", folder)
    assert (run.only["status"], run.only["reference"]) == ("pass", str(folder))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda whole: whole[:-9], "cut short"),
        (lambda whole: b"", "empty"),
        (lambda whole: b"<html>404</html>", "a web page"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_an_unreadable_model_gets_one_line(project, content, cause):
    path = project.root / project.model("m")
    path.write_bytes(content(path.read_bytes()))
    line = project.nngate("check", "m.onnx").refusal()
    assert line.startswith("nngate: m.onnx: ")
    assert cause in line


def test_a_part_of_a_graph_is_cut_out_by_name(project):
    text = "(float[2,3] x) => (float[2,3] y) { a = Sin(x) b = Neg(a) c = Abs(b) y = Cos(c) }"
    model = project.model("chain", text)
    data = project.data({"a": X}, {"b": -X, "c": abs(X)})
    run = project.nngate("check", model, "--input-names=a", "--output-names=b,c", *data)

    assert (run.only["status"], run.only["ops"]) == ("pass", ["Abs", "Neg"])
    assert "did you mean 'b'" in project.nngate("check", model, "--output-names=bb").refusal()


def test_an_override_in_the_settings_applies_where_it_says(project):
    project.settings(
        FAULTY, "[[tolerance]]\ncase = '*0.01*'\natol = 0.05\nreason = 'a lookup table'"
    )
    models = [project.model("shift=0.01"), project.model("shift=0.02")]
    run = project.nngate("check", *models, *project.data(), "--toolchain=faulty")

    assert run.column("status") == ["pass", "mismatch"]
    assert "tolerance overridden: a lookup table" in run.stdout


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("form", ["npy", "npz", "pickle"])
def test_no_pickle_is_ever_loaded(tmp_path, form):
    bomb, path = Bomb(tmp_path / "went-off"), tmp_path / "data"
    with path.open("wb") as file:
        savers = {"npy": np.save, "npz": np.savez, "pickle": lambda f, v: pickle.dump(v, f)}
        savers[form](file, np.array([bomb]))

    with pytest.raises(UsageError, match=r"pickle.* never loaded"):
        tensorfile.read(path)
    assert not bomb.path.exists()


PORTS = [Declared("b:0", "float32", ["N", 3]), Declared("a", "int32", [1])]
ONE = np.array([1], np.int32)


@pytest.mark.parametrize(
    "given",
    [
        {"a": ONE, "b:0": X},
        {"a:0": ONE, "b": X},
        {"arr_1": ONE, "arr_0": X},
        {"a": ONE.astype(np.int64), "b": X.astype(np.float64)},
    ],
)
def test_tensors_are_fitted_by_name_or_position(given):
    fitted = userdata.fit(given, PORTS, "in.npz", [])
    assert [(k, v.dtype, v.tolist()) for k, v in fitted.items()] == [
        ("b:0", np.float32, X.tolist()),
        ("a", np.int32, [1]),
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"b": X}, "no tensor named a"),
        ({"": X}, "1 tensors without names, and the model has 2"),
        ({"b": X, "aa": ONE}, "did you mean 'a'"),
        ({"b": X.T, "a": ONE}, r"shape \[3,2\], and the model declares \[N,3\]"),
        ({"b": X, "a": np.array([1.5])}, "a is float64, and the model declares int32"),
        ({"b": X, "a": np.array([2**40])}, "a is int64"),
        ({"b": X.astype(np.float64) * 1e300, "a": ONE}, "b:0 is float64"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(given, cause):
    with pytest.raises(UsageError, match=f"in.npz: .*{cause}"):
        userdata.fit(given, PORTS, "in.npz", [])


@pytest.mark.parametrize("typed", ["b:0=4x3", "b=4,3", "b:0:[4, 3]", "N=4"])
def test_a_shape_is_read_as_people_type_it(typed):
    ports = [*PORTS, Declared("mask", "bool", ["N"])]
    assert [port.shape for port in userdata.narrowed(ports, [typed])] == [[4, 3], [1], [4]]


@pytest.mark.parametrize("typed", ["b=4x4", "b=4", "c=4x3", "4x3", "b=-1x3"])
def test_a_shape_that_does_not_fit_is_refused(typed):
    with pytest.raises(UsageError, match="--shape"):
        userdata.narrowed(PORTS, [typed])
