from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nngate.errors import UsageError
from nngate.judge.baselines import baseline_file
from nngate.judge.baselines.baseline import Baseline, Entry, Key, Subject
from nngate.results import Signature, Stage, Status, WrongOutput

TEXT = """\
format 1
toolchain openvino==2026.5.1
precision fp32
target sim
options {"device": "GPU"}

"a b.onnx" onnx==1.24.0 opset=17 def=ab mismatch stage=compare output=y wrong=4 worst=0.5 total=2
spec/test_abs onnx==1.24.0 opset=13 def=cd pass
"""
MISMATCH = Entry(
    "ab", Status.MISMATCH, Stage.COMPARE, Signature(outputs=(WrongOutput("y", "", 4, 0, 0.5, 2),))
)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "  # a remark\n\n").encode(),
        TEXT.replace("openvino", "OpenVINO").replace(" pass", "\tPASS").rstrip().encode(),
    ],
    ids=["plain", "windows", "utf-16", "comments", "letter-case"],
)
def test_it_is_read_as_people_save_it(tmp_path, saved):
    (tmp_path / "b.txt").write_bytes(saved)
    baseline = baseline_file.read(tmp_path / "b.txt")

    assert baseline.subject == Subject("openvino==2026.5.1", "fp32", "sim", {"device": "GPU"})
    assert baseline.entries == {
        Key("a b.onnx", "onnx==1.24.0", 17, None): MISMATCH,
        Key("spec/test_abs", "onnx==1.24.0", 13, None): Entry("cd", Status.PASS),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "ends before its `format` line"),
        (TEXT.replace("format 1", "format 4"), "needs a newer nngate"),
        (TEXT.replace(" pass", " pas"), "line 8: unknown status 'pas': did you mean 'pass'"),
        (TEXT.replace(" pass", " lost"), "line 8: unknown status"),
        (TEXT.replace(" pass", " unstable"), "line 8: .* needs reason="),
        (TEXT.replace("worst=0.5", "worst=inf"), "line 7: inf is not a finite number"),
        (TEXT.replace("def=cd ", ""), "line 8: .* needs def="),
        (TEXT + TEXT.splitlines()[-1], "line 9: spec/test_abs is listed twice"),
        (TEXT + "<<<<<<< HEAD\n", "line 9: expected CASE"),
    ],
)
def test_a_faulty_one_is_refused_by_line(tmp_path, text, cause):
    (tmp_path / "b.txt").write_text(text)
    with pytest.raises(UsageError, match=f"b.txt: .*{cause}"):
        baseline_file.read(tmp_path / "b.txt")


names = st.text(st.characters(exclude_categories=["Cs"]), min_size=1)


@given(case=names, output=names, cause=names)
def test_any_name_survives_a_round_trip(tmp_path_factory, case, output, cause):
    signature = Signature(cause, (WrongOutput(output, "shape [2]"),))
    entries = {
        Key(case, "onnx==1", None, 8): Entry("ab", Status.MISMATCH, Stage.COMPARE, signature)
    }
    path = Path(tmp_path_factory.getbasetemp(), "round-trip.txt")
    baseline_file.write(Baseline(Subject("t", "fp32", "sim", {}), entries, path))
    assert baseline_file.read(path).entries == entries


@pytest.mark.parametrize(
    ("found", "same"),
    [
        (WrongOutput("y", "", 4, 0, 0.54, 2.1), True),
        (WrongOutput("y", "", 1, 0, 0.1, 0.1), True),
        (WrongOutput("y", "", 5, 0, 0.5, 2), False),
        (WrongOutput("y", "", 4, 1, 0.5, 2), False),
        (WrongOutput("y", "", 4, 0, 0.56, 2), False),
        (WrongOutput("y", "", 4, 0, 0.5, 2.3), False),
        (WrongOutput("y", "shape [1]"), False),
        (WrongOutput("z", "", 1, 0, 0.1, 0.1), False),
    ],
)
def test_a_mismatch_is_the_same_only_while_no_figure_is_worse(found, same):
    assert (
        MISMATCH.covers(Entry("ab", Status.MISMATCH, Stage.COMPARE, Signature(outputs=(found,))))
        is same
    )
