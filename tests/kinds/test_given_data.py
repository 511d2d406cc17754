"""Nothing that a user gave is passed over in silence."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from kit import WRONG, X

PICTURE = "(float[1,3,2,4] x) => (float[1,3,2,4] y) { y = Neg(x) }"
COLOUR = "(float[1,3,4,4] x) => (float[1,3] y) { m = GlobalAveragePool(x) y = Flatten(m) }"


def save_set(folder, x, y):
    folder.mkdir(parents=True)
    for name, value in (("input_0", x), ("output_0", y)):
        onnx.save_tensor(onnx.numpy_helper.from_array(value), folder / f"{name}.pb")


def test_each_of_several_inputs_is_judged(project, wrong):
    for name, x in (("a", X * 100), ("b", X[:1])):
        np.savez(project.root / f"{name}.npz", x=x)
        np.savez(project.root / f"{name}-out.npz", y=-x)
    model = wrong("m", "y += x.max() > 100", "(float[N,3] x) => (float[N,3] y) { y = Neg(x) }")
    inputs, expected = (
        ["--inputs=a.npz", "--inputs=b.npz"],
        ["--expected=a-out.npz", "--expected=b-out.npz"],
    )

    for data in (inputs, [*inputs, *expected]):
        run = project.nngate("check", model, *data, WRONG)
        assert run.only["detail"] == "output y for a.npz, 6 of 6 values differ"
    assert project.nngate(*run.only["repro"].split()[1:]).only["detail"] == run.only["detail"]
    assert project.nngate("check", model, *inputs, "--toolchain=openvino").code == 0
    assert "one for each --inputs" in project.nngate("check", model, *inputs, expected[0]).refusal()


def test_all_calibration_data_is_used_or_said_to_be_unused(project, wrong):
    for name in "ab":
        np.save(project.root / f"{name}.npy", X)
    model = wrong("m", "convert: assert len(job.calibration) in (0, 2)")
    data = [*project.data(), "--calibration=a.npy", "--calibration=b.npy"]
    run = project.nngate("check", model, *data, WRONG, "--precision=int8", "--precision=fp32")
    assert run.column("status") == ["pass", "pass"]
    assert ["is not used" in str(notes) for notes in run.column("notes")] == [False, True]


@pytest.mark.parametrize(
    "twice",
    [
        ["check", "m.onnx", "--labelled=a", "--labelled=b"],
        ["reduce", "m.onnx", "--mean", "1", "--mean", "2"],
        ["run", "--shard=1/2", "--shard=2/2"],
    ],
    ids=" ".join,
)
def test_an_option_that_takes_one_value_is_refused_with_two(project, twice):
    project.model("m", "(float[N,3] x) => (float[N,3] y) { y = Neg(x) }")
    line = project.nngate(*twice).refusal()
    assert "takes one value" in line or "another --shape makes N 2" in line


def test_a_script_may_still_override_a_limit_or_the_folder(project):
    run = project.nngate("check", project.model("m"), "--out=other", "--out=nngate-results")
    assert (run.only["status"], "--out is given more than once" in run.stderr) == ("pass", True)


def test_an_option_or_a_filter_that_has_no_effect_is_pointed_out(project):
    assert (
        "--batch, which no selected case takes"
        in project.nngate("run", "--case=spec/test_abs", "--batch=4").stdout
    )
    verify = project.nngate("golden", "verify", "--case=ops/Range/nothing", "--case=ops/Rnage/*")
    assert (verify.code, "selects nothing" in verify.stderr) == (5, True)


def test_every_picture_counts_whatever_its_name_or_folder(project):
    names = ("a.png", "b.jfif", "c.pgm", "d.avif", "no-ending", "below/e.png", "linked/f.png")
    for number in range(3):
        folder, elsewhere = project.root / f"set/{number}", project.root / f"elsewhere{number}"
        for each in (folder / "below", elsewhere):
            each.mkdir(parents=True)
        (folder / "linked").symlink_to(elsewhere)
        picture = Image.new("RGB", (16, 16), tuple(200 * (n == number) for n in range(3)))
        for name in names:
            picture.save(folder / name, None if "." in name else "PNG")
    project.write("set/0/notes.heic", "what Pillow cannot read")
    model = project.model("m", COLOUR)
    run = project.nngate("check", model, "--labelled=set")

    assert "21 of 21 pictures are right" in run.stdout
    assert "1 files (0/notes.heic)" in run.stdout
    assert project.nngate("check", model, "--inputs=set/1/c.pgm", "--inputs=set/1/b.jfif").code == 0
    shutil.rmtree(elsewhere)
    assert (
        "set/2/linked: it is a link" in project.nngate("check", model, "--labelled=set").refusal()
    )


def test_every_copy_of_a_picture_in_a_fixed_batch_counts(project, wrong):
    for number in range(3):
        (project.root / f"set/{number}").mkdir(parents=True)
        colour = tuple(200 * (n == number) for n in range(3))
        Image.new("RGB", (4, 4), colour).save(project.root / f"set/{number}/a.png")
    model = wrong("m", "y[1:] = 0", COLOUR.replace("[1,", "[4,"))
    assert project.nngate("check", model, "--labelled=set", WRONG).only["status"] == "mismatch"


def test_all_expected_outputs_beside_a_model_are_used(project, wrong):
    fixtures = project.root / "fixtures"
    for name in ("second/model", "named/net", "upper/m", "bare/m", "long/model", "right/model"):
        wrong(f"fixtures/{name}")
    for name, y in (("second", X), ("right", -X)):
        save_set(fixtures / name / "test_data_set_0", X, -X)
        save_set(fixtures / name / "test_data_set_1", X, y)
    save_set(fixtures / "named/test_data_set_0", X, X)
    for stem, ending in (("upper/m.", "NPZ"), ("bare/", "npz"), ("long/model.", "npz")):
        np.savez(fixtures / f"{stem}inputs.npz", x=X)
        with (fixtures / f"{stem}expected.{ending}").open("wb") as file:
            np.savez(file, y=X)
    np.savez(fixtures / "upper/renamed.expected.npz", y=X)
    names = ("second", "named/net", "upper/m", "bare/m", "long", "right")
    run = project.nngate("run", *(f"--case=models/{name}" for name in names))

    assert [run[f"models/{name}"]["status"] for name in names] == ["mismatch"] * 5 + ["pass"]
    assert "for test_data_set_1" in run["models/second"]["detail"]
    assert "renamed.expected.npz: by its name, it is the data of no model" in run.stdout


@pytest.mark.parametrize("link", ["fixtures/m.expected.npz", "fixtures/share", "golden/baselines"])
def test_a_link_that_leads_nowhere_is_refused(project, wrong, link):
    wrong("fixtures/m")
    (project.root / "golden").mkdir()
    (project.root / link).symlink_to(project.root / "not-mounted")
    assert f"{link}: it is a link" in project.nngate("run", "--case=models/m").refusal()


def test_the_cases_in_a_linked_folder_are_found(project):
    project.write(
        "elsewhere/mine.py", "from nngate import op, data\nop('Neg', 'mine', data.normal(2))"
    )
    (project.root / "fixtures").mkdir()
    (project.root / "fixtures/share").symlink_to(project.root / "elsewhere")
    assert project.nngate("list", "--case=ops/Neg/mine").stdout == "ops/Neg/mine\n"


def test_stacked_outputs_may_be_in_numeric_or_in_sorted_order(project, wrong):
    (project.root / "frames").mkdir()
    frames = np.random.RandomState(0).randint(0, 256, (12, 2, 4, 3)).astype(np.uint8)
    for number, frame in enumerate(frames, start=1):
        Image.fromarray(frame).save(project.root / f"frames/frame{number}.png")
    right = -frames.transpose(0, 3, 1, 2).astype(np.float32)
    models = wrong("sound", "", PICTURE), wrong("last", "y += run == 1", PICTURE)

    for order in (range(12), sorted(range(12), key=lambda n: f"{n + 1}.")):
        np.save(project.root / "out.npy", right[list(order)])
        run = project.nngate("check", *models, "--inputs=frames", "--expected=out.npy", WRONG)
        assert run.column("status") == ["pass", "mismatch"]
        assert run["last"]["detail"] == "output y for frame1.png, 24 of 24 values differ"


def test_expected_outputs_in_float16_allow_their_own_rounding_and_no_more(project, wrong):
    x = np.random.RandomState(0).standard_normal((8, 64)).astype(np.float32)
    text = "(float[8,64] x) => (float[8,64] y) { y = Neg(x) }"
    models = wrong("sound", "", text), wrong("off", "y *= 1.003", text)
    data = project.data({"x": x}, {"y": np.float16(-x)})
    assert project.nngate("check", *models, *data, WRONG).column("status") == ["pass", "mismatch"]


def test_check_takes_a_case_as_reduce_does(project):
    run = project.nngate("check", "ops/Conv/3x3", "--layers")
    assert (run.only["case"], run.only["status"], len(run.only["layers"])) == (
        "ops/Conv/3x3",
        "pass",
        1,
    )
    assert "did you mean" in project.nngate("check", "ops/Conv/3y3").refusal()


def test_a_model_of_one_layer_has_its_layer_in_int8(project):
    text = """(float[1,2,4,4] x) => (float[1,2,4,4] y) <float[2,2,1,1] w = {1, 2, 3, 4}> {
        t = Conv(x, w)
        y = Relu(t)
    }"""
    run = project.nngate("check", project.model("m", text), "--layers", "--precision=int8")
    assert [layer["ops"] for layer in run.only["layers"]] == [["Conv", "Relu"]]


def test_a_tolerance_with_a_mistyped_name_is_pointed_out(project):
    project.settings("[[tolerance]]\ntoolchain = 'onnxruntme'\nrtol = 1e-6\nreason = 'stricter'")
    assert "does not apply: unknown toolchain" in project.nngate("check", project.model("m")).stdout
