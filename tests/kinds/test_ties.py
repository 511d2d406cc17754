"""A near tie in a user's file may fall either way, and nothing else may."""

import numpy as np
import pytest

from kit import WRONG

TIED = "rounding decided a near tie"
NEAR = 2 - 1e-6
LABELS = "(float[1,3,2,2] x) => (int64[1,2,2] y) { y = ArgMax<axis=1, keepdims=0>(x) }"
BEST_ROWS = """(float[6] x, float[6,2] rows) => (float[3,2] y) <int64[1] k = {3}> {
    best, places = TopK(x, k)
    picked = Gather(rows, places)
    y = Neg(picked)
}"""
KEPT_BOXES = """(float[1,1,4] x, float[1,4,4] boxes) => (float[1,N,4] y)
    <int64[1] most = {4}, float[1] overlap = {0.5}, float[1] least = {0.3}, int64 third = {2}> {
    kept = NonMaxSuppression(boxes, x, most, overlap, least)
    places = Gather<axis=1>(kept, third)
    y = Gather<axis=1>(boxes, places)
}"""


def statuses(project, wrong, text, inputs, *codes):
    np.savez(project.root / "in.npz", **{name: np.float32(x) for name, x in inputs.items()})
    models = [wrong(f"m{number}", code, text) for number, code in enumerate(codes)]
    run = project.nngate("check", *models, WRONG, "--inputs=in.npz")
    return [(r["status"], any(TIED in note for note in r["notes"])) for r in run.results]


def test_argmax(project, wrong):
    x = [[[[2, 0], [2, 2]], [[NEAR, 2], [1.99, 0]], [[0, 1], [0, 2]]]]
    codes = ["y[0, 0, 0] = 1; y[0, 1, 1] = 2", "y[0, 1, 0] = 1", "y[0, 0] = 1, 2", "y[0, 0, 0] = 7"]
    assert statuses(project, wrong, LABELS, {"x": x}, *codes) == [
        ("pass", True),
        *[("mismatch", False)] * 3,
    ]


@pytest.mark.slow
def test_a_top_k_whose_indices_are_no_output(project, wrong):
    inputs = {"x": [5, 1, 2, NEAR, 5, 1.9], "rows": np.arange(12).reshape(6, 2)}
    codes = ["y = y[[1, 0, 2]]; y[2] = -6, -7", "y[2] = -10, -11", "y[2] = -6, -5"]
    assert statuses(project, wrong, BEST_ROWS, inputs, *codes) == [
        ("pass", True),
        *[("mismatch", False)] * 2,
    ]


@pytest.mark.slow
def test_nms_among_equals_and_at_its_threshold(project, wrong):
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30], [40, 40, 50, 50]]
    inputs = {"x": [[[2, NEAR, 0.300001, 0.9]]], "boxes": [boxes]}
    codes = [f"y[0, 0] = {boxes[1]}", "y = y[:, :2]", "y = y[:, [0, 2]]", "y = y[:, [1, 0, 2]]"]
    assert statuses(project, wrong, KEPT_BOXES, inputs, *codes) == [
        *[("pass", True)] * 2,
        *[("mismatch", False)] * 2,
    ]
