"""Values between processes, and in files."""

import ast
import itertools
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from uv import find_uv_bin

from nngate.cases import tensorfile
from nngate.config.facts import WORKER
from nngate.worker import large_messages, onnx_types, wire
from nngate.worker.values import NARROW_BITS, Narrow, as_value, code_type, type_name

VENDORS = {"onnx", "onnxruntime", "openvino", "ml_dtypes", "nncf", "rknn", "ai_edge_litert"}
VENDORS |= {"tensorflow", "tf2onnx", "h5py", "google", "rknnlite", "flatbuffers", "ruamel"}
VENDORS |= {"torch", "litert_torch", "sklearn", "skimage", "scipy", "pycocotools"}
VENDORS |= {"executorch", "torchao", "ncnn", "MNN", "_tools", "tflite_micro", "ethosu"}

shapes = arrays.array_shapes(min_dims=0, min_side=0, max_dims=3, max_side=3)
numbers = st.sampled_from(["?", "i1", "u2", ">i4", "u8", "f2", "f4", ">f8", "c8"])
words = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=4)


def narrow(dtype):
    codes = st.integers(0, 2 ** NARROW_BITS[dtype] - 1)
    return arrays.arrays(code_type(dtype), shapes, elements=codes).map(lambda a: Narrow(dtype, a))


narrows = st.sampled_from(sorted(NARROW_BITS)).flatmap(narrow)
tensors = st.one_of(
    arrays.arrays(numbers, shapes).map(lambda array: as_value(array.T)),
    arrays.arrays(object, shapes, elements=words),
    narrows,
)
values = st.recursive(tensors | st.none(), lambda inner: st.lists(inner, max_size=3), max_leaves=5)


def content(value):
    if value is None or isinstance(value, list):
        return value and list(map(content, value))
    array = getattr(value, "codes", value)
    return (
        type_name(value),
        value.shape,
        array.tolist() if array.dtype == object else array.tobytes(),
    )


@given(
    st.dictionaries(words | st.sampled_from(["dict", "tensor", "__nngate__"]), values, max_size=3)
)
def test_every_value_crosses_the_wire_and_a_file_unchanged(tmp_path_factory, named):
    path = tmp_path_factory.getbasetemp() / "values.npz"
    path.write_bytes(tensorfile.pack(named))

    for copy in (wire.decode(wire.encode(named)), tensorfile.read(path)[0]):
        assert list(copy) == list(named)
        assert content(list(copy.values())) == content(list(named.values()))


@given(values, st.data())
def test_a_message_that_is_cut_short_is_refused(value, data):
    frame = wire.encode(value)
    with pytest.raises(wire.WireError):
        wire.decode(frame[: data.draw(st.integers(0, len(frame) - 1))])


def test_objects_do_not_cross():
    frame = wire.encode(np.zeros(1, np.uint64)).replace(b"uint64", b"object")
    with pytest.raises(wire.WireError, match="not a tensor type"):
        wire.decode(frame)
    with pytest.raises(TypeError):
        as_value(np.array([print]))


@given(narrows)
def test_narrow_types_are_packed_as_onnx_packs_them(value):
    tensor = onnx.numpy_helper.from_array(value.codes.view(getattr(ml_dtypes, value.dtype)))

    assert tensor.data_type == onnx_types.NUMBERS[value.dtype]
    assert value.packed().tobytes() == tensor.raw_data
    assert content(Narrow.unpacked(value.dtype, value.shape, tensor.raw_data)) == content(value)


def test_the_worker_is_python_37(tmp_path):
    """Its syntax, and each module, function and method that it takes from the standard library."""
    packages = ",".join(f"{name}.*" for name in sorted({"numpy", *VENDORS}))
    config = tmp_path / "mypy.ini"
    config.write_text(
        "[mypy]\npython_version = 3.7\ncheck_untyped_defs = True\nfollow_imports = skip\n"
        f"no_site_packages = True\ncache_dir = {tmp_path}\n"
        f"[mypy-{packages}]\nignore_missing_imports = True\n"
    )
    # The mypy of `make lint` no longer knows what Python 3.7 lacks, so uv fetches an older one.
    mypy = [find_uv_bin(), "tool", "run", f"--python={sys.executable}", "mypy==1.8.0"]
    done = subprocess.run(
        [*mypy, f"--config-file={config}", WORKER], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_worker_imports_nothing_of_the_host():
    for path in WORKER.rglob("*.py"):
        allowed = {*sys.stdlib_module_names, "numpy", *(VENDORS if path.parent != WORKER else ())}
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else modules:
                assert module.startswith("nngate.worker") or module.split(".")[0] in allowed, path


@settings(max_examples=300)
@given(values, st.data())
def test_a_damaged_message_is_decoded_or_refused_and_nothing_else(value, data):
    frame = bytearray(wire.encode([value]))
    frame[data.draw(st.integers(0, len(frame) - 1))] = data.draw(st.sampled_from(b'09-."[{e\xff'))
    try:
        assert isinstance(wire.decode(bytes(frame)), list)
    except wire.WireError:
        return


@given(st.lists(values, max_size=3), st.data())
def test_whole_frames_are_taken_and_the_rest_waits(messages, data):
    frames = list(map(wire.encode, messages))
    stream = b"".join(frames)
    received = bytearray(stream[: data.draw(st.integers(0, len(stream)))])
    size, taken = len(received), b"".join(wire.whole_frames(received))
    ends = [0, *itertools.accumulate(map(len, frames))]
    assert len(taken) == max(end for end in ends if end <= size)
    assert taken + received == stream[:size]


@pytest.mark.parametrize("size", [10, 1 << 20, 17 << 20], ids=["piped", "in-a-file", "mapped"])
def test_large_tensors_arrive_whole_aligned_and_writable(tmp_path, size):
    numbers, file = np.arange(size, dtype="f4"), str(tmp_path / "message")
    sent = [np.ones(3, "u1"), numbers.reshape(2, -1).T, b"odd", numbers[::5].astype(">f8")]

    frame = large_messages.frame_for(sent, file)
    found = large_messages.message_of(frame, file, lazily=True)

    assert (len(frame) < 100) == (size > 10)
    assert list(tmp_path.iterdir()) == []
    assert found.pop(2) == sent.pop(2)
    for copy, original in zip(found, sent, strict=True):
        assert np.array_equal(copy, original)
        assert (copy.flags.aligned, copy.flags.writeable, copy.dtype.isnative) == (True,) * 3


def test_a_large_message_takes_the_pipe_where_the_disk_is_full(tmp_path):
    numbers, file = np.arange(1 << 20), tmp_path / "message"
    file.symlink_to("/dev/full")

    frame = large_messages.frame_for(numbers, str(file))

    assert np.array_equal(wire.decode(frame), numbers)
    assert list(tmp_path.iterdir()) == []
