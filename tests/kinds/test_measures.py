"""--measure, on a toolchain that is wrong in ways that the task does and does not mind."""

import numpy as np
import pytest
from PIL import Image

from kit import WRONG
from nngate.cases.measure import Measure
from nngate.errors import UsageError

RANDOM = np.random.RandomState(0)
TEXT = """(int64[2,6] ids, int64[2,6] seen) => (float[2,6,16] y) <int64[1] last = {2}> {
    x = Gather(table, ids)
    kept = Cast<to=9>(seen)
    wide = Unsqueeze(kept, last)
    y = Where(wide, x, table_row)
}"""
TABLES = {
    name: RANDOM.normal(size=shape).astype(np.float32)
    for name, shape in (("table", (40, 16)), ("table_row", (16,)))
}
# Two objects, a weaker copy of the first, and one that is too faint to count.
BOXES = np.float32([[10, 10, 30, 40], [50, 20, 90, 60], [11, 10, 31, 41], [0, 0, 5, 5]])
CLASSES, SCORES = np.array([0, 2, 0, 1]), np.float32([0.9, 0.6, 0.7, 0.05])
CENTRES = np.hstack([(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]])
BY_CLASS = np.eye(3, dtype=np.float32)[CLASSES]


def as_it_is(*shape):
    sides = ",".join(map(str, shape))
    return f"(float[{sides}] x) => (float[{sides}] y) {{ y = Identity(x) }}"


def judged(project, wrong, text, codes, *options, **weights):
    models = [wrong(f"m{number}", code, text, **weights) for number, code in enumerate(codes)]
    return project.nngate("check", *models, WRONG, *options)


def test_top1_minds_the_class_and_not_the_values(project, wrong):
    codes = ["y = y * 2 + 1", "y = y[:, ::-1] if run == 3 else y", "y = y * np.nan", "y = y[:, 1:]"]
    run = judged(project, wrong, as_it_is(1, 10), codes, "--measure=top1", "--samples=4")

    assert run.column("status") == ["pass", "mismatch", "mismatch", "mismatch"]
    assert "which are not what is gated, differ" in run["m0"]["notes"][1]
    assert run["m1"]["metrics"]["top1_agreement"] == 0.75
    assert run["m1"]["detail"].endswith("the worst output is y for seed 3")
    assert "--measure top1" in run["m1"]["repro"]


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["embedding", "next-token"])
def test_padding_does_not_count(project, wrong, measure):
    seen = np.array([[1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0]])
    np.savez(project.root / "in.npz", ids=RANDOM.randint(0, 40, (2, 6)), seen=seen)
    codes = ["y[:, 4:] *= -9", "y[1, :2] *= -9"]
    run = judged(project, wrong, TEXT, codes, f"--measure={measure}", "--inputs=in.npz", **TABLES)
    assert run.column("status") == ["pass", "mismatch"]


@pytest.mark.slow
def test_segmentation_and_psnr(project, wrong):
    codes = ["y = y + 0.01 * np.cos(99 * y)", "y = np.roll(y, 1, 3)"]
    measures = ["--measure=segmentation", "--measure=psnr=40"]
    run = judged(project, wrong, as_it_is(1, 4, 12, 12), codes, *measures)
    assert run.column("status") == ["pass", "mismatch"]
    assert 55 < run["m0"]["metrics"]["psnr_db"] < 62  # A range of about 6, and noise of 0.007.

    strict = project.nngate("check", "m0.onnx", WRONG, "--measure=psnr=70")
    assert "must be 70 or more" in strict.only["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [
        np.column_stack([BOXES, SCORES, CLASSES]),
        np.column_stack([CENTRES, SCORES, BY_CLASS]),
        np.pad(np.column_stack([CENTRES, BY_CLASS * SCORES[:, None]]), [(0, 16), (0, 0)]).T,
    ],
    ids=["after-nms", "yolov5", "yolov8"],
)
def test_detections_are_matched_in_any_order(project, wrong, rows):
    np.save(project.root / "x.npy", rows[None].astype(np.float32))
    view = "v = y[0].T; " if rows.shape[1] == 20 else "v = y[0]; "
    changes = ["v[:] = v[::-1].copy(); v[:, :4] += 1", "v[1, :4] *= 2", "v[1, 4:] = 0"]
    changes.append("v[3] = v[1]; v[3, :4] *= 3")
    options = ["--measure=detection", "--inputs=x.npy"]
    run = judged(project, wrong, as_it_is(1, *rows.shape), [view + c for c in changes], *options)
    assert run.column("status") == ["pass", "mismatch", "mismatch", "mismatch"]


@pytest.mark.slow
def test_boxes_with_outputs_of_their_own_and_none_at_all(project, wrong):
    text = """(float[N,4] a, int64[N] b, float[N] c) => (float[N,4] y, int64[N] labels, float[N] s)
        { y = Identity(a) labels = Identity(b) s = Identity(c) }"""
    np.savez(project.root / "in.npz", a=BOXES, b=CLASSES, c=SCORES)
    codes = ["y = y[:3]; others[:] = [o[:3] for o in others]", "others[0][1] = 1"]
    run = judged(project, wrong, text, codes, "--measure=detection", "--inputs=in.npz")
    assert run.column("status") == ["pass", "mismatch"]

    np.savez(project.root / "in.npz", a=BOXES, b=CLASSES, c=SCORES / 10)
    faint = project.nngate("check", "m0.onnx", WRONG, "--measure=detection", "--inputs=in.npz")
    assert (faint.only["status"], "no box has a score" in faint.only["detail"]) == ("lost", True)


@pytest.mark.slow
def test_an_output_that_no_measure_reads_is_judged_by_its_values(project, wrong):
    text = "(float[1,9] x) => (float[1,9] y, float[1,9] z) { y = Neg(x) z = Tanh(x) }"
    model = wrong("m", "others[0] += 0.5", text)
    assert project.nngate("check", model, WRONG, "--measure=top1").only["status"] == "mismatch"
    chosen = project.nngate("check", model, WRONG, "--measure=top1", "--measure-outputs=z")
    assert chosen.only["status"] == "pass"


@pytest.mark.slow
def test_a_users_function(project, wrong):
    project.write(
        "own.py",
        """
        def signs(expected, actual, inputs):
            assert inputs["x"].shape == (2, 3)
            return ((expected["y"] > 0) == (actual["y"] > 0)).all()

        def share(expected, actual):
            return (expected["y"] == actual["y"]).mean()

        def broken(expected, actual):
            return expected["z"]
        """,
    )
    models = [wrong("scaled", "y[0] *= 3"), wrong("flipped", "y = -y")]

    def check(name):
        return project.nngate("check", *models, WRONG, f"--measure=own.py:{name}")

    assert check("signs").column("status") == ["pass", "mismatch"]
    assert check("share=0.5").column("status") == ["pass", "mismatch"]
    assert "say the least that passes" in check("share").refusal()
    assert "returns 1.0 for outputs that are exactly right" in check("share=2").refusal()
    assert "raises KeyError: 'z'" in check("broken").refusal()
    assert "did you mean 'signs'" in check("sign").refusal()


@pytest.mark.slow
def test_a_measure_that_does_not_fit_is_refused(project, wrong):
    model = wrong("m", "", as_it_is(1, 1000))
    for name in ("detection", "segmentation"):
        words = project.nngate("check", model, f"--measure={name}").refusal()
        assert words.endswith("and y is float32 [1,1000]")
    options = ["--measure=top1", "--measure-outputs=yy"]
    assert "did you mean 'y'" in project.nngate("check", model, *options).refusal()
    assert "needs --measure" in project.nngate("check", model, options[1]).refusal()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("top", "did you mean 'top1'"),
        ("top1=95", "up to 1"),
        ("psnr=much", "the least that it must reach"),
        ("absent.py:f", "absent.py"),
    ],
)
def test_a_mistyped_measure_is_refused(text, words):
    with pytest.raises(UsageError, match=words):
        Measure.parse(text)


@pytest.mark.slow
def test_a_letterboxed_picture_keeps_its_proportions(project, wrong):
    Image.new("RGB", (40, 20), "white").save(project.root / "wide.png")
    expected = np.full((1, 3, 8, 8), 114, np.float32)
    expected[:, :, 2:6] = 255
    np.save(project.root / "y.npy", expected)
    words = ["check", wrong("m", "", as_it_is(1, 3, 8, 8)), "--inputs=wide.png", "--expected=y.npy"]
    assert project.nngate(*words, "--letterbox").only["status"] == "pass"
    assert project.nngate(*words).only["status"] == "mismatch"
    assert "need pictures" in project.nngate("check", "m.onnx", "--letterbox").refusal()


@pytest.mark.slow
def test_a_project_declares_a_measure(project, wrong):
    wrong("fixtures/m", "y = y * 2", as_it_is(1, 10))
    declared = "from nngate import model_file\nmodel_file('m', 'm.onnx', measures='top1')"
    project.write("fixtures/files.py", declared)
    assert project.nngate("run", "--case=models/m", WRONG).only["status"] == "pass"
