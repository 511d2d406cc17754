"""Files open as people really have them."""

import json
import os
import struct
import unicodedata
import zlib
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from PIL import Image

from kit import AS_A_FUNCTION, WRONG, X
from nngate.cases.built import Declared
from nngate.cases.labels import Labelled
from nngate.kinds.file.drawing import Drawing

COLOUR = "(float[1,3,4,4] x) => (float[1,3] y) { m = GlobalAveragePool(x) y = Flatten(m) }"
GREY = "(float[1,1,16,16] x) => (float[1,1,16,16] y) { y = Neg(x) }"
RAMP = np.arange(256).reshape(16, 16)
GBK = os.fsdecode("模型".encode("gbk"))


@pytest.mark.slow
def test_deep_and_float_pictures_are_read_as_they_look(project, wrong):
    stored = {
        "float.tiff": np.float32(RAMP / 255),
        "float-255.tiff": np.float32(RAMP),
        "int32.tiff": np.int32(RAMP),
        "8-in-16.png": np.uint16(RAMP),
        "12-in-16.png": np.uint16(RAMP * 16),
        "16.png": np.uint16(RAMP * 257),
    }
    np.save(project.root / "out.npy", -np.float32(RAMP)[None, None])
    models = wrong("sound", "", GREY), wrong("doubles", "y *= 2", GREY)
    for name, values in stored.items():
        Image.fromarray(values).save(project.root / name)
        run = project.nngate("check", *models, f"--inputs={name}", "--expected=out.npy", WRONG)
        assert run.column("status") == ["pass", "mismatch"], name
    assert "65535 is taken as white" in run.stdout


def test_a_picture_that_cannot_be_read_as_it_looks_is_refused(project):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + np.repeat(row * 16, 3).astype(">u2").tobytes() for row in RAMP)
    parts = [
        (b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(rows)),
        (b"IEND", b""),
    ]
    (project.root / "colour.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in parts)
    )
    Image.fromarray(np.float32(RAMP - 100)).save(project.root / "signed.tiff")

    for name, cause in (
        ("colour.png", "12 or fewer of their 16 bits"),
        ("signed.tiff", "negative"),
    ):
        assert (
            cause in project.nngate("check", project.model("m", GREY), f"--inputs={name}").refusal()
        )


@pytest.mark.slow
@pytest.mark.parametrize("link", [os.symlink, os.link], ids=["symbolic", "hard"])
def test_external_data_may_be_a_link_as_in_hugging_faces_cache(project, wrong, link):
    blobs, snapshot = project.root / "blobs", project.root / "snapshot"
    path = project.root / wrong(
        "blobs/m", "y += 1", "(float[2,3] x) => (float[2,3] y) { y = Mul(x, w) }", w=X
    )
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=0
    )
    snapshot.mkdir()
    for name, blob in (("m.onnx", "3f2a"), ("m.data", "9c41")):
        link((blobs / name).rename(blobs / blob), snapshot / name)

    toolchains = ["--toolchain=onnxruntime", "--toolchain=openvino", WRONG]
    assert project.nngate("check", "snapshot/m.onnx", *toolchains).column("status") == [
        "pass",
        "pass",
        "mismatch",
    ]
    assert project.nngate("check", "snapshot/m.onnx", "--precision=fp16").code == 0


def test_its_name_may_be_spelt_as_macos_does(project, wrong):
    text = "(float[2,3] x) => (float[2,3] y) { y = Mul(x, w) }"
    path = project.root / wrong("m", "", text, w=X)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="grün", size_threshold=0)
    (project.root / "grün").rename(project.root / unicodedata.normalize("NFD", "grün"))
    assert project.nngate("check", path).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["模型 [v2]", "a::b", GBK], ids=["brackets", "colons", "gbk"])
def test_a_project_may_lie_in_a_folder_of_any_name(project, name):
    project.root = project.root / name
    project.settings()
    project.write("conftest.py", 'pytest_plugins = ["nngate.plugin"]')
    suite = (
        "import pytest\n@pytest.mark.cases('models')\ndef test_it(case, gate): gate.verify(case)"
    )
    project.write("suites/test_models.py", suite)
    (project.root / "fixtures").mkdir()
    project.model("fixtures/m")
    assert (
        project.nngate("run", "--case=models/m", "--case=spec/test_abs").column("status")
        == ["pass"] * 2
    )
    assert project.nngate("run", "--case=models/m", "-n", "1").code == (4 if name == GBK else 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [GBK, "two  spaces\u3000wide", "it's\x1b[2J\n\\x41"], ids=["gbk", "spaces", "controls"]
)
def test_a_file_may_have_any_name_and_its_command_can_be_pasted(project, wrong, name):
    model, inputs = f"{name}.onnx", f"{name}.npz"
    (project.root / wrong("m", "y += 1")).rename(project.root / model)
    np.savez(project.root / inputs, x=X.astype(np.float64))
    run = project.nngate("check", model, "--inputs", inputs, WRONG)
    assert (run.only["status"], run.code) == ("mismatch", 1)

    junit = ElementTree.parse(run.folder / "junit.xml").findtext(".//failure")
    texts = run.stdout, junit, (run.folder / "summary.md").read_text()
    (command,) = {text.partition("repeat: ")[2].split("\n")[0] for text in texts}
    pasted = project.nngate(program=["bash", "-c", f"{AS_A_FUNCTION}; {command}"])
    assert pasted.only["id"] == run.only["id"]
    assert pasted.only["status"] == "mismatch"
    inspected = project.nngate("inspect", model)
    assert (inspected.code, "\x1b" in inspected.text + run.text) == (0, False)


def test_dropped_files_with_names_that_are_not_utf_8_stay_apart(project, wrong):
    for name in ("模型", "网络"):
        (project.root / wrong("fixtures/m")).rename(
            project.root / f"fixtures/{os.fsdecode(name.encode('gbk'))}.onnx"
        )
    project.settings()
    project.write("nngate.toml", "builtin = false\n" + (project.root / "nngate.toml").read_text())
    assert project.nngate("run").column("status") == ["pass", "pass"]


@pytest.fixture
def classes(project):
    names = ("rot", unicodedata.normalize("NFD", "grün"), "blau")
    for number, name in enumerate(names):
        (project.root / "set" / name).mkdir(parents=True)
        colour = tuple(200 * (n == number) for n in range(3))
        Image.new("RGB", (4, 4), colour).save(project.root / "set" / name / "a.png")
    return names


LISTS = {
    "plain": "rot\ngrün\nblau\n",
    "heading": "class name\nrot\ngrün\nblau\n",
    "csv": "index,colour\n0,rot\n,\n1,grün\n2,blau\n,\n",
    "numbered": "2 blau\n0 rot\n1 grün\n",
    "number-last": "blau,2\nrot,0\ngrün,1\n",
    "from-one": "1. rot\n2. grün\n3. blau\n",
    "python": "{0: 'rot',\n 1: 'grün',\n 2: 'blau'}\n",
    "json": json.dumps(["rot", "grün", "blau"], indent=1),
    "json-table": "# By number.\n"
    + json.dumps({"2": ["n03", "blau"], "0": ["n01", "rot"], "1": ["n02", "grün"]}),
    "config": json.dumps({"id2label": {"0": "rot", "1": "grün", "2": "blau"}, "size": 4}),
}


@pytest.mark.parametrize("form", LISTS)
def test_a_list_of_classes_is_read_in_each_usual_form(project, classes, form):
    found = Labelled(project.root / "set", project.write("labels.txt", LISTS[form])).pictures()
    assert {path.parent.name: n for path, n in found.items()} == dict(
        zip(classes, range(3), strict=True)
    )


def test_a_list_that_does_not_fit_the_model_is_named(project, classes):
    check = ["check", project.model("m", COLOUR), "--labelled=set", "--labels=labels.txt"]
    for form in ("heading", "numbered", "json"):
        project.write("labels.txt", LISTS[form])
        assert project.nngate(*check).only["metrics"]["top1"] == 1
    project.write("labels.txt", "Farben\nrot\ngrün\nblau\n")
    assert "labels.txt: it lists 4 classes, and the model has 3" in project.nngate(*check).refusal()


@pytest.mark.parametrize(
    ("line", "name"),
    [("builtin =\u00a0false", "no-break space"), ("builtin \uff1d false", "fullwidth equals sign")],
)
def test_a_character_that_only_looks_right_is_named(project, line, name):
    project.write("nngate.toml", line)
    assert name in project.nngate("list").refusal()


def test_the_limit_on_seeded_inputs_counts_each_types_own_bytes(project):
    def check(kind, count):
        text = f"({kind}[{count}] x) => (int64[1] y) {{ y = Shape(x) }}"
        return project.nngate("check", project.model("m", text), "--toolchain=absent")

    project.settings("[toolchains.absent]\nkind = 'onnxruntime'\npython = 'no-such-python'")
    assert "15.0 GiB of tensors" in check("int64", 15 << 27).refusal()
    assert "9.0 GiB of tensors" in check("uint8", 9 << 30).refusal()


@pytest.mark.slow
def test_seeded_bytes_past_2_gib_are_taken(project):
    text = f"(uint8[{(2 << 30) + 1}] x) => (int64[1] y) {{ y = Shape(x) }}"
    assert project.nngate("check", project.model("m", text), "--toolchain=faulty").code == 0


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64", "bool"])
def test_a_large_seeded_input_is_one_stream_of_draws(dtype):
    shape, random = [3, 700_001], np.random.RandomState(zlib.crc32(b"x"))
    ranges = {"uint8": (0, 256), "int64": (1, 10), "bool": (0, 2)}
    drawn = (
        random.randint(*ranges[dtype], shape) if dtype in ranges else random.standard_normal(shape)
    )
    found = Drawing([Declared("x", dtype, shape)]).sample({"x": tuple(shape)}, 0)["x"]
    np.testing.assert_array_equal(found, drawn.astype(dtype))
