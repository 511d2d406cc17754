"""Files as people really save, name and damage them."""

import gzip
import io
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kit import CHECKOUT, X, cases, command_table
from nngate.cases import tensorfile
from nngate.cases.built import Declared
from nngate.cases.images import ImageInput, Preprocessing
from nngate.cases.labels import Labelled
from nngate.config.facts import read_adapter
from nngate.config.settings import read_settings
from nngate.errors import UsageError
from nngate.formats.model_file import identify
from nngate.formats.registry import FORMATS
from nngate.judge import budgets
from nngate.judge.baselines import baseline_file
from nngate.processes.log import decoded
from nngate.report.stored import read_run
from nngate.units import parse_duration, parse_size

SETTINGS = """format = 1
[[matrix]]
toolchain = ["onnxruntime==1.32.0", "vendor"]
[toolchains.vendor]
kind = "command"
run = ["run", "{outputs}"]
timings = '(?P<mean_ms>.+)'
[targets.board]
kind = "ssh"
host = "board"
space = "4G"
[latency]
cpus = [0, 1]
[[tolerance]]
rtol = 1e-3
reason = "why"
"""
BUDGETS = """[[budget]]
case = "models/*"
toolchain = "onnxruntime"
precision = "fp32"
p90 = "12 ms"
memory = "4 GiB"
"""
BASELINE = """format 1
toolchain rknn==2.5.0
precision int8
target sim
options {"platform": "rk3566"}
ops/Det/2x2 onnx==1.24.0 opset=17 def=ab unsupported stage=convert cause=Det reason="no kernel"
ops/Abs/x onnx==1.24.0 batch=2 def=cd mismatch stage=compare output=y wrong=3 worst=0.5 snr-db=3
spec/test_abs onnx==1.24.0 opset=13 def=ef pass
"""
IR = """<?xml version="1.0"?><net version="11"><layers>
<layer id="0" name="x" type="Parameter"><output><port id="0" precision="FP32"><dim>2</dim></port>
</output></layer><layer id="1" name="y" type="Result"/></layers>
<edges><edge from-layer="0" from-port="0" to-layer="1"/></edges></net>"""
RKNN = (
    b"RKNN\0\0\0\0\6"
    + bytes(63)
    + (
        b'{"norm_tensor": [{"tensor_id": 0, "url": "x", "size": [1], "dtype": {}}],'
        b'"graph": [{"left": "input", "right_tensor_id": 0}], "nodes": [{"op": "RKNN_OP_NNBG"}]}'
    )
)
RUN = '{"format": 1, "nngate": "0.1.0", "finished": true, "results": 0, "faults": ["x"]}'
RESULT = (
    '{"id": "a", "suite": "s", "case": "c", "status": "pass", "stage": null, "verdict": "ok", '
    '"framework": "f", "toolchain": "t", "opset": 1, "batch": null, "precision": "fp32", '
    '"target": "sim", "options": {}, "changed_options": {}, "repro": ""}\n'
)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def labels(path):
    for name in ("cat", "dog"):
        (path.parent / "pictures" / name).mkdir(parents=True, exist_ok=True)
        (path.parent / "pictures" / name / "1.png").touch()
    return Labelled(path.parent / "pictures", path).pictures()


def results(path):
    path.with_name("run.json").write_text(RUN)
    return read_run(path.parent).results


def picture(path):
    return ImageInput(Declared("x", "float32", [1, 3, 4, 4]), Preprocessing(), False).read(path)


def entries(path):
    found = baseline_file.read(path)
    return found.subject, found.entries


TEXTS = {
    "nngate.toml": (SETTINGS, read_settings),
    "golden/budgets.toml": (BUDGETS, lambda path: budgets.read(path.parents[1])),
    "baseline.txt": (BASELINE, entries),
    "labels.txt": ("n01 Dog, hound\nn02 cat\n", labels),
}
PARSED = {
    **{name: (text.encode(), read) for name, (text, read) in TEXTS.items()},
    "adapter.py": (
        b'FACTS = {"formats": ["onnx"], "pins": [{"versions": "<2"}]}',
        read_adapter.__wrapped__,
    ),
    "run.json": (RUN.encode(), lambda path: read_run(path.parent)),
    "results.jsonl": (RESULT.encode(), results),
    "x.npz": (tensorfile.pack({"x": X, "s": [X]}), tensorfile.read),
    "x.npy": (saved(lambda file: np.save(file, X)), tensorfile.read),
    "x.png": (saved(lambda file: Image.new("RGBA", (5, 5)).save(file, "png")), picture),
    "x.jpg": (saved(lambda file: Image.new("L", (5, 5)).save(file, "jpeg")), picture),
    "m.xml": (IR.encode(), lambda path: FORMATS["openvino"].outline(path)),
    "m.rknn": (RKNN, lambda path: FORMATS["rknn"].outline(path)),
    "m.onnx": (b"\x08\x08\x12\x02hi\x3a\x04\x12\x02gg", identify),
}
SCRAPS = [
    b'"',
    b"'",
    b"\n",
    b"=",
    b"[",
    b"{",
    b"-1",
    b"1e999",
    b"nan",
    b"9" * 400,
    b"\0",
    b"\\",
    b"#",
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(SCRAPS) | st.binary(max_size=4)),
    min_size=1,
    max_size=3,
)


def read(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    return PARSED[name][1](folder / name)


@pytest.mark.parametrize("name", PARSED)
@settings(max_examples=150)
@given(edits=edits)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, name, edits):
    content = PARSED[name][0]
    assert read(tmp_path, name, content) is not None
    for share, length, scrap in edits:
        place = int(share * len(content))
        content = content[:place] + scrap + content[place + length :]
    try:
        read(tmp_path, name, content)
    except UsageError as error:
        refusal = str(error)
    else:
        return
    assert str(tmp_path) in refusal


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=30)
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "  \n", "\n\n", "\n# 注释\n", "\n\t"]),
    last=st.booleans(),
)
def test_a_text_means_the_same_however_it_is_saved(tmp_path, name, encoding, end, last):
    text = TEXTS[name][0]
    resaved = (end.join(text.splitlines()) + end * last).encode(encoding)
    assert read(tmp_path, name, resaved) == read(tmp_path, name, text.encode())


def test_units_and_letter_case(tmp_path):
    assert {parse_duration(text) for text in ("12ms", "12 ms", "12 MS", "12000 µs", ".012s")} == {
        12
    }
    assert {parse_size(text) for text in ("4G", "4 GiB", "4gb", "4096 MiB")} == {4 << 30}
    loud = BUDGETS.replace("onnxruntime", "ONNXRuntime").replace("fp32", "FP32")
    assert read(tmp_path, "golden/budgets.toml", loud.encode()) == read(
        tmp_path, "golden/budgets.toml", BUDGETS.encode()
    )


@pytest.mark.slow
def test_operators_and_toolchains_in_any_letter_case(project):
    refused = {"faults": {"*": "refuse"}}
    assert project.faulty("--case=ops/conv/3x3", **refused).only["case"] == "ops/Conv/3x3"
    project.nngate("accept", "nngate-results")
    (file,) = (project.root / "golden/baselines").iterdir()
    file.write_text(
        file.read_text().replace("Conv", "CONV").replace("Frob", "frob").replace("faulty", "Faulty")
    )
    assert project.faulty("--case=ops/Conv/3x3", **refused).only["verdict"] == "known"
    assert "did you mean 'ops/Conv/3x3'" in project.faulty("--case=ops/Cnov/3x3").stdout
    assert "did you mean 'Softmax'" in project.faulty("spec", "--op=Sofmax").stdout


def test_a_project_in_chinese_with_spaces_and_a_log_in_gbk(project):
    project.root = project.root / "我的 项目"
    project.root.mkdir()
    said = "\x1b[31m错误: 不支持算子 Neg\x1b[0m\n".encode("gbk")
    (project.root / "said").write_bytes(b"\0\xff\xfe binary\n" * 200_000 + said)
    run = ["sh", "-c", "cat said; exit 1", "{outputs}"]
    project.settings(command_table("vendor", run=run, unsupported=[r"不支持算子 (?P<op>\w+)"]))
    found = project.nngate(
        "check", project.model("模型 一"), "--toolchain=vendor", "--toolchain=onnxruntime"
    )

    assert found.column("status") == ["unsupported", "pass"]
    assert found.on("vendor")["detail"] == "错误: 不支持算子 Neg"
    assert (found.folder / found.on("vendor")["evidence"] / "worker.log").stat().st_size < 2 << 20
    assert project.nngate("run", *cases("abs")).code == 0
    assert decoded("中文\n".encode() + "中文".encode("gbk")) == "中文\n中文"


def test_each_wrong_model_has_its_own_message(project, tmp_path):
    whole = (project.root / project.model("whole")).read_bytes()
    for content, words in (
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "a TFLite model"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "a TensorFlow graph"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (gzip.compress(whole), "gzip"),
        ((CHECKOUT / "fixtures/images/cat.png").read_bytes(), "a picture"),
    ):
        with pytest.raises(UsageError, match=words):
            read(tmp_path, "m.onnx", content)
    (project.root / "short.onnx").write_bytes(whole[:-20])
    assert "cut short" in project.nngate("check", "short.onnx").refusal()
    shutil.copy(project.root / "whole.onnx", project.root / "whole.pb")
    assert "an ONNX model" in project.nngate("check", "whole.pb").refusal()


def test_what_is_past_the_limits_is_refused_before_it_is_read(project):
    with (project.root / "huge.onnx").open("wb") as file:
        file.truncate(3 << 30)
    assert "less than 2 GiB" in project.nngate("check", "huge.onnx").refusal()
    wide = project.model("wide", "(float[99999,99999] x) => (float[99999,99999] y) { y = Neg(x) }")
    assert "the limit is 8.0 GiB" in project.nngate("check", wide).refusal()

    header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 20, 1 << 20)}
    with zipfile.ZipFile(project.root / "in.npz", "w") as archive:
        archive.writestr("x.npy", saved(lambda f: np.lib.format.write_array_header_1_0(f, header)))
    with pytest.raises(UsageError, match="the limit is"):
        tensorfile.read(project.root / "in.npz")


def test_a_wrong_layout_is_named_with_the_right_one(project):
    model = project.model("image", "(float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Neg(x) }")
    np.save(project.root / "x.npy", np.zeros((1, 4, 5, 3), np.float32))
    words = project.nngate("check", model, "--inputs=x.npy").refusal()
    assert words.endswith(
        "[1,4,5,3], and the model declares [1,3,4,5]: it looks like NHWC, and the model takes NCHW"
    )
