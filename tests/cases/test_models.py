"""The reference models, and the ways in which a model's outputs are judged."""

import hashlib
import json
from math import prod

import numpy as np
import pytest
from safetensors.numpy import save_file

from kit import CHECKOUT, TINY_MODEL, X
from nngate.cases import tensorfile
from nngate.cases.load import load_cases
from nngate.cases.network import choices, regions
from nngate.cases.network.graph import Graph
from nngate.cases.network.inputs import inputs_for
from nngate.cases.network.layer import Layer
from nngate.cases.network.task import Task
from nngate.config.project import Project
from nngate.judge import tasks

# From torchvision, timm, Ultralytics and keras-deeplab-v3-plus.
PUBLISHED = {
    "resnet18/224": 11_689_512,
    "resnet50/224": 25_557_032,
    "resnet101/224": 44_549_160,
    "resnet152/224": 60_192_808,
    "inception-v3/299": 23_834_568,  # Without the auxiliary head, which is for training.
    "inception-v4/299": 42_679_816,
    "densenet121/224": 7_978_856,
    "vgg19/224": 143_667_240,
    "squeezenet1.1/224": 1_235_496,
    "mobilenet-v2/224": 3_504_872,
    "yolov5n/640": 1_872_157,
    "yolov8n/640": 3_157_200,
    # segmentation_models.pytorch's figure is for one class.
    "deeplabv3plus-mobilenet-v2/513": 4_378_513 + 20 * 257,
    "deeplabv3plus-xception65/513": 41_258_213 - 202_800,  # Less the normalisations' statistics.
    "wdsr/48": 1_190_100 - 2_616,  # Less weight normalisation's gain for each filter.
    # torchvision freezes ResNet-50's normalisations, and does not count them.
    "faster-rcnn/800": 41_755_286 + 53_120,
    "mask-rcnn/800": 44_401_393 + 53_120,
}
EVERY_LAYER = """
    import numpy as np
    from nngate import model

    @model("every-layer", tier="full")
    def every_layer(g):
        g.steady = True
        x = g.conv(g.image("image", 16), 8, (1, 3), spread=1)
        x = g.clip(g.batch_norm(g.depthwise(x, 3, dilation=2), level=1), 0, 6)
        small = g.average_pool(g.max_pool(x, 3, 2), 3, 1)
        other = g.conv(g.resize(g.image("other", 8), 16, linear=True), 8, 3)
        x = g.concat(g.subtract(g.resize(small, 16), other), g.multiply(x, g.sigmoid(x)))
        shares = g.softmax(g.affine(g.slice(x, 2, 14), 0.5, np.arange(16) / 8), axis=0)
        rows = g.reshape(g.transpose(g.l2_normalise(g.exp(small)), 1, 2, 0), -1, 8)
        alike = g.matmul(rows, g.reshape(g.average_pool(other, 2, 2), 8, -1))
        g.output("large", g.resize(g.pixel_shuffle(shares, 2), 64))
        g.output("mask", g.argmax(shares))
        g.output("best", g.top_k(alike, 3))
        g.output("most", g.add(g.reduce_max(alike), g.reduce_sum(rows)))
"""
TWO_STAGES = """
    import numpy as np
    from nngate import model

    @model("two-stages", frameworks="onnx")
    def two_stages(g):
        fine = g.conv(g.image("image", 256), 4, 3, stride=16, spread=1)
        coarse = g.again(g.conv(fine, 4, 3, stride=2), fine)
        near = g.affine(g.sigmoid(g.reshape(g.slice(fine, 0, 2), -1, 2)), 100)
        far = g.add(near, g.affine(g.sigmoid(g.reshape(g.slice(fine, 2, 4), -1, 2)), 200, 4))
        scores = g.reshape(g.conv(fine, 1, 3), -1)
        boxes = g.select_boxes(g.concat(near, far, axis=1), scores, 9, overlap=0.6)
        g.output("masks", g.deconv(g.roi_align([fine, coarse], boxes, 3, stride=16), 2))
        g.output("boxes", boxes)
"""


@pytest.fixture(scope="module")
def models():
    cases = load_cases(Project.find(CHECKOUT), lambda name: name.startswith("models/")).cases
    return {case.id.removeprefix("models/"): case for case in cases if case.suite == "models"}


def test_each_model_has_its_published_parameter_count(models):
    assert {name: models[name].graph.parameter_count for name in PUBLISHED} == PUBLISHED

    # The Open Model Zoo counts a folded normalisation as one bias.
    ssd = models["ssd-mobilenet-v2/300"]
    folded = ssd.graph.parameter_count - sum(
        x.channels for x in ssd.layers if x.kind == "batch_norm"
    )
    assert folded == pytest.approx(4.475e6, abs=500)
    # Shen et al., DSOD, 2017, give 50.9 M.
    assert models["rfcn/600"].graph.parameter_count == pytest.approx(50.9e6, rel=0.005)

    hybrid = models["hybrid/224"].layers
    classifier = hybrid[: [layer.name for layer in hybrid].index("logits") + 1]
    roles = (item for layer in classifier for item in layer.weights.items())
    assert sum(prod(s) for role, s in roles if role not in ("mean", "variance")) == 2_719_288


def test_the_smoke_tier_has_the_five_families_at_full_depth(models):
    smoke = {name: case for name, case in models.items() if case.tier == "smoke"}
    smoke = {name: case for name, case in smoke.items() if "int8" in case.precisions}  # The CNNs.
    assert [name[:4] for name in sorted(smoke)] == ["deep", "dens", "ince", "resn", "yolo"]
    for name, case in smoke.items():
        (native,) = [
            c for n, c in models.items() if n != name and n.split("/")[0] == name.split("/")[0]
        ]
        assert case.graph.parameter_count == native.graph.parameter_count


def test_an_item_is_the_same_in_any_batch_and_unlike_the_others():
    graph = Graph()
    graph.image("image", 8)
    views = inputs_for(graph.layers, range(96))["image"]
    assert len(np.unique(views, axis=0)) == 96
    assert np.array_equal(inputs_for(graph.layers, range(40, 42))["image"], views[40:42])


def test_every_kind_of_layer_holds_at_old_and_new_opsets_and_in_a_batch(project):
    project.write("fixtures/a.py", EVERY_LAYER)
    project.write("fixtures/b.py", TWO_STAGES)
    cases = ["--case=models/every-layer", "--case=models/two-stages"]
    assert project.nngate("golden", "record", *cases).code == 0
    path = project.root / "golden/models/every-layer.npz"
    kept, about = tensorfile.read(path)
    assert {"large:samples", "large:sums", "mask"} <= set(kept), "a large output is kept in part"

    run = project.nngate("run", *cases, "--opset=11", "--opset=21", "--batch=1", "--batch=3")
    assert run.column("status") == ["pass"] * 8, run.text

    path.write_bytes(tensorfile.pack({**kept, "large:sums": kept["large:sums"] * 1.01}, about))
    run = project.nngate("run", cases[0])
    assert (run.only["status"], run.code) == ("lost", 6)
    assert "the reference does not give the golden" in run.only["detail"]


def test_each_item_of_a_batch_is_checked_and_a_second_run_builds_nothing(project):
    project.write("fixtures/tiny.py", TINY_MODEL)
    project.nngate("golden", "record", "--case=models/tiny")
    sweep = ["--case=models/tiny", "--batch=16", "--batch=33"]
    run = project.faulty(*sweep, faults={"*": "repeat-item-16"})
    assert dict(zip(run.column("batch"), run.column("status"), strict=True)) == {
        16: "pass",
        33: "mismatch",
    }
    assert "output y[17]" in run.results[1]["detail"]

    def built():
        return {p: p.stat().st_mtime_ns for p in project.cache.glob("*/*models-tiny/*")}

    before = built()
    assert project.nngate("run", *sweep).column("status") == ["pass", "pass"]
    assert built() == before != {}


def followed(kind, shape, operands, claim, **settings):
    sources = [Layer(f"x{n}", "input", x.shape[1:], port="input") for n, x in enumerate(operands)]
    names = tuple(layer.name for layer in sources)
    count = len(claim) if kind == "select_boxes" else 1
    layer = Layer("y", kind, shape, names, settings, port="output", regions=count)
    inputs = dict(zip(names, operands, strict=True))

    def slack(values):
        return np.full(values.shape, 1e-3)

    return choices.followed([*sources, layer], {"y": {}}, inputs, {"y": np.array(claim)}, slack)[
        "y"
    ]


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ([2, 1], [2, 1]),  # The two are tied.
        ([1, 3], [1, 2]),
        ([1, 1], [1, 2]),
        ([1, 7], [1, 2]),
        ([1, -2], [1, 2]),
    ],
)
def test_top_k_may_differ_only_within_a_tie(claim, expected):
    scores = np.array([[0.1, 0.9001, 0.9, 0.5]])
    assert followed("top_k", (2,), [scores], [claim]).tolist() == [expected]


def test_argmax_may_differ_only_within_a_tie():
    scores = np.array([[[[1.0, 1.0]], [[0.9999, 0.9]]]])
    assert followed("argmax", (1, 2), [scores], [[[1, 1]]]).tolist() == [[[1, 0]]]


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ([1, 2], [1, 2]),  # The first two overlap, and their scores are tied.
        ([0, 1], [0, 2]),  # The second is suppressed.
        ([0, 3], [0, 2]),  # A better one is passed over.
        ([2, 0], [0, 2]),
        ([0, 0], [0, 2]),
    ],
)
def test_suppression_may_differ_only_within_a_tie(claim, expected):
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30], [40, 40, 50, 50]], float)
    scores = np.array([[0.9001, 0.9, 0.5, 0.4]])
    found = followed(
        "select_boxes", (4,), [boxes[None], scores], boxes[claim], overlap=0.5, among=4
    )
    assert found.tolist() == boxes[expected].tolist()


def test_each_task_has_its_own_measure():
    def measured(kind, want, got):
        names = tuple("ab"[: len(want)])
        sides = (dict(zip(names, map(np.array, side), strict=True)) for side in (want, got))
        return tasks.measure(Task(kind, names), *sides, batch=1)

    assert measured("classification", [[[6, 5, 4, 3, 2, 1]]], [[[1, 5, 4, 3, 2, 6]]]) == {
        "top1_agreement": 0,
        "top5_agreement": 0.8,
    }
    maps = [[[[[1, 1, 0, 0]], [[0, 0, 1, 1]]]]], [[[[[1, 1, 1, 0]], [[0, 0, 0, 1]]]]]
    assert measured("segmentation", *maps) == {"mask_iou": round((2 / 3 + 1 / 2) / 2, 4)}
    assert measured("restoration", [[[0, 1]]], [[[0.1, 0.9]]]) == {"psnr_db": 20}
    boxes, scores = [[[0, 0, 10, 10], [20, 20, 30, 30]]], [[[0.9, 0.1], [0.2, 0.8]]]
    moved = [[[0, 0, 10, 8], [50, 50, 60, 60]]]
    assert measured("detection", [boxes, scores], [moved, scores]) == {
        "boxes_matched": 0.5,
        "box_iou": 0.8,
    }
    assert regions.overlaps(np.zeros(4), np.zeros((1, 4))) == [0]


def test_trained_weights_come_from_a_folder_and_the_answer_is_gated(project):
    stored = {"head.weight": np.eye(3, dtype=np.float32), "head.bias": np.zeros(3, np.float32)}
    file = project.write("my weights/model.safetensors", "")
    save_file(stored, file)
    project.write("my weights/config.json", json.dumps({"id2label": {"0": "red"}}))
    project.settings('[weights]\n"some/one" = "my weights"')
    project.write(
        "fixtures/trained.py",
        f"""
        from nngate import Pretrained, model

        for name, sha256, answer in (
            ("right", "{hashlib.sha256(file.read_bytes()).hexdigest()}", 0),
            ("wrong", "{hashlib.sha256(file.read_bytes()).hexdigest()}", 2),
            ("other-file", "0", 0),
        ):
            @model(name, suite="mine", tier="full",
                   weights=Pretrained("some/one", sha256, ["head"]))
            def colour(g, answer=answer):
                g.output("y", g.dense(g.global_average_pool(g.image("image", 8)), 3))
                g.task("classification", "y", answers=[answer])
        """,
    )
    recorded = project.nngate("golden", "record", "mine").stdout.splitlines()
    assert "has the SHA-256" in recorded[2]
    assert "takes the first photo for class 0 (red)" in recorded[1]

    run = project.nngate("run", "mine")
    assert run.column("status") == ["pass", "lost", "lost"]
    assert run["mine/right"]["notes"] == ["it takes the first photo for class 0 (red)"]


def test_init_writes_a_project_that_takes_dropped_files(project):
    assert "nngate.toml exists, so nothing was written" in project.nngate("init").refusal()
    (project.root / "nngate.toml").unlink()
    assert project.nngate("init").code == 0

    folder = project.root / "fixtures/my-案例 1"
    folder.mkdir()
    (project.root / project.model("wrong")).rename(folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=X)
    np.savez(folder / "expected.npz", y=X)
    (
        project.root / project.model("open", "(float[N,M] x) => (float[N,M] y) { y = Neg(x) }")
    ).rename(project.root / "fixtures/open.onnx")
    project.write(
        "fixtures/open.py",
        'import nngate\nnngate.model_file("my-open", "open.onnx", shapes="x=2x5")',
    )
    project.write("fixtures/my-cut.onnx", "\b\b")

    run = project.nngate("run", "--case=models/my-*", "--case=*/open", "--case=models/my-open")
    assert run.code == 5, "a declared file is not a case under its own name too"
    run = project.nngate("run", "--case=models/my-*")
    assert {r["case"].removeprefix("models/my-"): r["status"] for r in run.results} == {
        "definition": "pass",
        "file": "pass",
        "open": "pass",
        "案例-1": "mismatch",
        "cut": "lost",
    }
    assert run["models/my-file"]["repro"].startswith("nngate run --case models/my-file")
