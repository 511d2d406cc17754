"""`check --labelled`: the loss of top-1 accuracy."""

import pytest
from PIL import Image

from kit import FAULTY
from nngate.cases.labels import Labelled
from nngate.errors import UsageError

COLOUR = "(float[1,3,4,4] x) => (float[1,3] y) { m = GlobalAveragePool(x) y = Flatten(m) }"


@pytest.fixture
def pictures(project):
    """Of each colour's pictures, one is only just of that colour."""
    for channel, name in enumerate(("red", "green", "blue")):
        (project.root / "set" / name).mkdir(parents=True)
        for number, level in enumerate((250, 200, 150, 101)):
            pixel = tuple(level if n == channel else 100 for n in range(3))
            Image.new("RGB", (5, 6), pixel).save(project.root / "set" / name / f"{number}.png")
    project.write("labels.txt", "red\ngreen\nblue\n")
    project.settings(FAULTY)
    return project.root / "set"


def test_a_loss_beyond_the_limit_fails(project, pictures):
    models = [project.model(name, COLOUR) for name in ("sound", "favour-first")]
    labelled = ["check", *models, "--toolchain=faulty", "--labelled=set", "--labels=labels.txt"]
    run = project.nngate(*labelled)
    assert (run.column("status"), run.code) == (["pass", "mismatch"], 1)
    assert "falls by 16.7 points, and may by 1: 10 of 12 pictures" in run["favour-first"]["detail"]
    assert run["sound"]["metrics"]["top1"] == 1
    assert "--labelled set --labels labels.txt" in run["favour-first"]["repro"]

    run = project.nngate(*labelled, "--max-accuracy-loss", "17 %")
    assert (run.column("status"), run.code) == (["pass", "pass"], 0)
    assert "the values, which are not what is gated, differ" in run["favour-first"]["notes"][1]


def test_a_model_that_only_guesses_cannot_pass(project, pictures):
    run = project.nngate("check", project.model("colour", COLOUR), "--labelled=set")
    assert (run.only["status"], run.code) == ("lost", 6)
    assert "4 of 12 pictures right" in run.only["detail"]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf# classes\r\nRed\r\n\r\nGREEN \r\nblue",
        "red\ngreen\nblue\n".encode("utf-16"),
        b"n01 red, scarlet\nn02 lime, green\nn03 blue\n",
        b"0: red\n1: green\n2: blue\n",
    ],
)
def test_label_lists_work_as_people_save_them(project, pictures, text):
    (project.root / "labels.txt").write_bytes(text)
    found = Labelled(pictures, project.root / "labels.txt").pictures()
    assert {path.parent.name: n for path, n in found.items()} == {"red": 0, "green": 1, "blue": 2}


def test_numbered_folders_are_classes_by_number(pictures):
    for name, number in (("red", "10"), ("green", "2"), ("blue", "007")):
        (pictures / name).rename(pictures / number)
    assert set(Labelled(pictures).pictures().values()) == {10, 2, 7}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("red\ngrean\nblue", "did you mean 'grean'"), ("red\ngreen\nblue\nblue", "class 2 or 3")],
)
def test_a_folder_that_is_no_one_class_is_refused(project, pictures, text, cause):
    with pytest.raises(UsageError, match=cause):
        Labelled(pictures, project.write("labels.txt", text)).pictures()
