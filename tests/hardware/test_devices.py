"""GPUs and NPUs behind onnxruntime and OpenVINO, played by the stand-ins in tests/stand_ins."""

import json

import numpy as np
import pytest

from kit import CHECKOUT
from nngate.config import tools

PRODUCT = "(float[4,64] x) => (float[4,64] y) { t = Tanh(x) y = Mul(t, x) }"
OPEN = "(float[N,8] x) => (float[N,8] y) <float[8] w = {1, 2, 3, 4, 5, 6, 7, 8}> { y = Mul(x, w) }"
CONV = "--case=ops/Conv/3x3"


def on_stand_ins(project, kind, **toolchains):
    """Each keyword is a toolchain, with the TOML text of its options."""
    module = {"onnxruntime": "ort_providers", "openvino": "openvino_devices"}[kind]
    project.write("site/sitecustomize.py", f"import {module}")
    path = f"{project.root / 'site'}:{CHECKOUT / 'tests/stand_ins'}"
    env = f"env.PYTHONPATH = '{path}'\nenv.COMPILED = '{project.root / 'compiled'}'"
    project.settings(
        *(
            f"[toolchains.{name}]\nkind = '{kind}'\n[toolchains.{name}.options]\n{env}\n{options}"
            for name, options in toolchains.items()
        )
    )
    return [f"--toolchain={name}" for name in toolchains]


def provider(name):
    return f"provider = '{name}ExecutionProvider'\n"


def test_tf32_is_off_for_fp32_or_the_result_says_so(project):
    toolchains = on_stand_ins(
        project,
        "onnxruntime",
        cuda=provider("CUDA"),
        tensorrt=provider("Tensorrt"),
        wanted=provider("CUDA") + "provider_options.use_tf32 = 1",
    )
    run = project.nngate("check", project.model("m", PRODUCT), *toolchains)

    assert run.column("status") == ["pass", "pass", "mismatch"], run.text
    assert run.column("device") == ["CUDA", "Tensorrt", "CUDA"]
    assert "with use_tf32, it computes in TF32 and not in fp32" in run.on("wanted")["notes"]


def test_each_provider_gets_a_quantised_model_that_it_takes(project):
    toolchains = on_stand_ins(
        project,
        "onnxruntime",
        tensorrt=provider("Tensorrt"),
        qnn=provider("QNN"),
        overruled=provider("Tensorrt") + "quantiser.extra_options.ActivationSymmetric = false",
    )
    run = project.nngate("run", CONV, "--precision=int8", *toolchains)

    assert run.column("status") == ["pass", "pass", "unsupported"], run.text
    assert "all ran on the CPU" in run.on("overruled")["detail"]


def test_a_gpu_is_not_given_the_number_of_threads(project):
    toolchains = on_stand_ins(project, "openvino", gpu="device = 'GPU'\nthreads = 2")
    run = project.nngate("check", project.model("m"), *toolchains)

    assert (run.only["status"], run.only["device"]) == ("pass", "GPU"), run.text
    assert "GPU has no setting for the number of threads" in run.only["notes"]


def test_auto_tests_the_device_and_never_passes_on_the_cpu(project):
    auto = "device = 'AUTO:GPU,CPU'\n"
    broken = auto + "env.GPU_BROKEN = '1'\n"
    allowed = broken + "config.ENABLE_RUNTIME_FALLBACK = 'YES'"
    toolchains = on_stand_ins(project, "openvino", sound=auto, broken=broken, allowed=allowed)
    run = project.nngate("check", project.model("m"), *toolchains)

    assert (run.on("sound")["status"], run.on("sound")["device"]) == ("pass", "GPU"), run.text
    assert (run.on("broken")["status"], run.on("allowed")["status"]) == ("error", "unsupported")
    assert "ran all of it on the CPU" in run.on("allowed")["detail"]


def test_a_list_of_devices_that_ends_in_the_cpu_computes_fp16_in_fp16(project):
    toolchains = on_stand_ins(project, "openvino", mixed="device = 'HETERO:GPU,CPU'")
    text = "(float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}> { s = Sin(x) y = Mul(s, w) }"
    run = project.nngate("check", project.model("m", text), *toolchains, "--precision=fp16")

    assert (run.only["status"], run.only["cpu_ops"]) == ("pass", ["Sin"]), run.text
    assert json.loads((project.root / "compiled").read_text())["INFERENCE_PRECISION_HINT"] == "f16"


def test_an_npu_has_no_fp32_and_gets_static_shapes(project):
    toolchains = on_stand_ins(project, "openvino", npu="device = 'NPU'")
    check = ["check", project.model("m", OPEN), *toolchains]
    one = project.nngate(*check, "--shape=x=3,8", "--precision=fp32", "--precision=fp16")
    several = project.nngate(*check, "--shape=x=3,8", "--shape=x=5,8", "--precision=fp16")

    assert one.column("status") == ["lost", "pass"], one.text
    assert "has no fp32" in one.results[0]["detail"]
    assert one.results[1]["versions"]["driver"] == "1688"
    assert "its open dimensions were fixed" in one.results[1]["notes"][0]
    assert several.only["status"] == "unsupported", several.text


def test_bf16_under_a_virtual_device_does_not_pass_as_fp32(project):
    options = "options = { device = 'AUTO:CPU', config.INFERENCE_PRECISION_HINT = 'bf16' }"
    project.settings(f"[toolchains.auto]\nkind = 'openvino'\n{options}")
    run = project.nngate("check", project.model("m"), "--toolchain=auto")

    assert run.only["status"] == "lost"
    assert "compute in bf16" in run.only["detail"]


@pytest.mark.slow
def test_litert_loads_a_model_that_cannot_take_the_size_1(project, python_of):
    save = """
        import tensorflow as tf

        pairs = tf.function(lambda x: tf.nn.conv1d(x, tf.ones([3, 2, 2]), 1, "VALID"))
        graph = pairs.get_concrete_function(tf.TensorSpec([1, None, 2], name="x"))
        with open("m.tflite", "wb") as file:
            file.write(tf.lite.TFLiteConverter.from_concrete_functions([graph]).convert())
    """
    python = python_of(tools.framework, "tensorflow")
    assert project.nngate(program=[python, project.write("save.py", save)]).code == 0
    np.savez(project.root / "in.npz", x=np.arange(12, dtype=np.float32).reshape(1, 6, 2))
    run = project.nngate("check", "m.tflite", "--inputs=in.npz", "--toolchain=litert")

    assert run.only["status"] == "pass", run.text
