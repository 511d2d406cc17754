"""nngate.toml, and the matrix that it and the options make."""

import pytest

from nngate.config import matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.units import parse_size

SETTINGS = """\
[[matrix]]  # 发布
toolchain = ["ONNXRuntime==1.22.1", "candidate"]
opset = [13, 17]

[toolchains.Candidate]
kind = "OpenVINO"
install = ["./dist/openvino-rc2.whl"]
options = { device = "CPU", threads = 2 }
"""
COMMAND = "[toolchains.v]\nkind = 'command'\n"


def cells(folder, saved, **request):
    (folder / "nngate.toml").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    (folder / "deep").mkdir()
    return matrix.resolve(Project.find(folder / "deep"), Request(**request)).cells


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_multiply(tmp_path, encoding):
    found = cells(tmp_path, SETTINGS.replace("\n", "\r\n").encode(encoding))
    assert [(c.toolchain.label, c.opset, c.toolchain.changed_options) for c in found] == [
        ("onnxruntime==1.22.1", 13, {}),
        ("onnxruntime==1.22.1", 17, {}),
        ("candidate", 13, {"threads": 2}),
        ("candidate", 17, {"threads": 2}),
    ]


def test_an_option_replaces_its_axis_and_repeats_count_once(tmp_path):
    assert [cell.opset for cell in cells(tmp_path, SETTINGS, opset=(11, 11))] == [11, 11]


def test_each_toolchain_meets_a_framework_and_a_format_that_it_takes(tmp_path):
    text = "[toolchains.rknn]\noptions.format = 'TFLite'"
    found = cells(tmp_path, text, toolchain=("openvino", "litert", "rknn"))
    assert [
        (c.framework.name, c.format, c.precision, c.converter and c.converter.label) for c in found
    ] == [
        ("onnx", "onnx", "fp32", None),
        ("tensorflow", "saved_model", "fp32", "tensorflow==2.22.0"),
        ("tensorflow", "tflite", "fp16", None),
    ]


def test_a_named_framework_takes_the_rows_that_are_for_it(tmp_path):
    (cell,) = cells(tmp_path, "", framework=("tensorflow==1.15.5",))
    assert (cell.toolchain.name, cell.converter.label) == ("litert", "tensorflow==1.15.5")


def test_a_named_toolchain_sets_the_rows_aside(tmp_path):
    (cell,) = cells(tmp_path, SETTINGS, toolchain=("openvino", "openvino==2026.5.1"))
    assert (cell.toolchain.label, cell.opset, cell.precision) == (
        "openvino==2026.5.1",
        None,
        "fp32",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[matrix]\n", "not valid TOML.*line 1"),
        ("[[matrix]]\ntoolchain = openvino", "line 2.*straight quotes"),
        ("[[matrix]]\ntoolchain = “openvino”", "line 2.*straight quotes"),
        ("[targets.a]\nspace = 4 GiB", "line 2.*straight quotes"),
        ('[weights]\na = "C:\\Users"', "line 2.*single quotes"),
        ('[weights]\na = "C:\\models"', "line 2.*single quotes"),
        ("builtin = true\nbuiltin = false\n", "line 2.*only once"),
        ("[latency]\n[latency]\n", "line 2.*only once"),
        ("[[matrix]]\n[[matrix]]\ntoolchain = ''", r"matrix\[2\]: '' is not NAME"),
        ("[[matrix]]\nframework = 'onnx>1'", r"matrix\[1\]: 'onnx>1' is not NAME"),
        ("[[matrix]]\ntoolchain = 'openvion'", r"matrix\[1\]: .*did you mean 'openvino'"),
        ("[[matrix]]\ntarget = 'emulted'", r"matrix\[1\]: .*did you mean 'emulated'"),
        ("[[matrix]]\nprecision = 'int88'", r"matrix\[1\]: .*did you mean 'int8'"),
        ("# 发布".encode("gbk"), "line 1 is not UTF-8"),
        ("format = 2", "needs a newer nngate"),
        ("[[matrix]]\ntoolchian = 'x'", "did you mean 'toolchain'"),
        ("[[tolerance]]\nrtol = 0.1", r"tolerance\[1\].reason"),
        ("[[tolerance]]\nrtol = 0.1\nreason = ' '", r"tolerance\[1\].reason"),
        ("[[tolerance]]\natol = inf\nreason = 'x'", "finite"),
        ("[toolchains.x]\nkind = 'openvion'", "did you mean 'openvino'"),
        ("[toolchains.openvino]\noptions.devise = 'GPU'", "did you mean 'device'"),
        ("[toolchains.openvino]\noptions.threads = 'two'", "threads must be a number"),
        ("[toolchains.onnxruntime]\noptions.optimization = 'max'", "unknown optimization"),
        ("[toolchains.openvino]\nrun = ['x']", 'run needs kind = "command"'),
        (COMMAND + "run = 'tool {outputs}'", "a list of arguments"),
        (COMMAND + "run = ['tool', '{output}']", r"did you mean \{outputs\}"),
        (COMMAND + "run = ['tool']", r"writes into \{outputs\}"),
        (COMMAND + "run = ['{outputs}']\nunsupported = ['(']", "not a regular expression"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, text, cause):
    with pytest.raises(UsageError, match=f"nngate.toml: .*{cause}"):
        cells(tmp_path, text)


def test_a_flags_fault_is_not_laid_on_a_row(tmp_path):
    with pytest.raises(UsageError, match=r"^unknown precision 'fp23'"):
        cells(tmp_path, "[[matrix]]\nprecision = 'int88'", precision=("fp23",))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--toolchain", "onnxruntim"], "did you mean 'onnxruntime'"),
        (["run", "--toolchain", "onnxruntime>=1.20"], "NAME==VERSION"),
        (["run", "--toolchain", "faulty==2"], "takes no version"),
        (
            ["run", "--framework=onnx", "--toolchain=litert"],
            "onnx and litert have no format in common",
        ),
        (["run", "--toolchain=rknn", "--precision=fp32"], "rknn has no fp32, only fp16, int8"),
        (["check", "nngate.toml"], "a model is a SavedModel folder, or a file that ends in .onnx"),
        (["run", "--target", "board"], "unknown target"),
        (["run", "sepc"], "did you mean 'spec'"),
        (["run", "--memory", "4"], "not a size"),
        (["run", "--shard", "3/2"], "not I/N"),
        (["run", "--frobnicate"], "--frobnicate"),
        (["check"], "MODEL"),
        (["accept", "nowhere"], "no such run folder"),
    ],
)
def test_bad_usage_gets_one_line_and_exit_4(project, arguments, cause):
    assert cause in project.nngate(*arguments).refusal()


def test_every_command_refuses_broken_settings(project):
    project.settings("[[matrix]")
    for command in (["run"], ["check", "m.onnx"], ["list"], ["accept", "."], ["golden", "verify"]):
        assert "nngate.toml: not valid TOML" in project.nngate(*command).refusal()


@pytest.mark.parametrize("text", ["4G", "4 GiB", "4gb", "4096M"])
def test_sizes(text):
    assert parse_size(text) == 4 << 30


def test_a_row_keeps_to_its_smoke_suites_until_something_is_selected(project):
    project.write("nngate.toml", "[[matrix]]\ntoolchain = 'onnxruntime'\nsmoke = 'models'")
    bare, named = (project.nngate("list", *words).stdout.split() for words in ([], ["patterns"]))

    assert {line.partition("/")[0] for line in bare} == {"models"}
    assert {line.partition("/")[0] for line in named} == {"patterns"}
