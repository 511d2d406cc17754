"""Pictures as the inputs of a user's model."""

import shlex

import numpy as np
import pytest
from PIL import Image

from nngate.cases.built import Declared
from nngate.cases.images import ImageInput, Preprocessing
from nngate.errors import UsageError

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
NHWC = Declared("x", "float32", [1, 2, 4, 3])
HOW = ["--inputs=photos", "--mean=10,20,30", "--scale=2", "--channel-order=BGR"]


def read(path, port=NHWC, **how):
    return ImageInput(port, Preprocessing(**how), channels_last=False).read(path)


def test_mean_scale_and_order_apply_in_the_models_layout(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "猫 1.PNG")
    fed = read(
        path, Declared("x", "float32", [2, 3, "H", "W"]), mean=(10, 20, 30), scale=(2,), bgr=True
    )

    assert (fed.shape, fed.dtype) == ((2, 3, 2, 4), np.float32)
    assert fed[1, :, 0, 1].tolist() == [(50 - 10) / 2, (40 - 20) / 2, (30 - 30) / 2]


def test_grey_rgba_deep_and_rotated_pictures_are_read_as_they_look(tmp_path):
    exif = Image.Exif()
    exif[274] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(PIXELS).convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "grey.png")
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")

    for name, looks in (
        ("turned", PIXELS),
        ("rgba", PIXELS),
        ("grey", PIXELS[..., :1]),
        ("deep", PIXELS[..., :1]),
    ):
        np.testing.assert_array_equal(
            read(tmp_path / f"{name}.png")[0], np.broadcast_to(looks, (2, 4, 3))
        )


def test_a_quantised_input_gets_quantised_pixels(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "p.png")
    port = Declared("x", "int8", [1, 2, 4, 3], quantisation=(1 / 255, -128))
    np.testing.assert_array_equal(read(path, port, scale=(255,))[0], PIXELS.astype(int) - 128)


@pytest.mark.parametrize(
    ("port", "how", "cause"),
    [
        (Declared("x", "float32", [1, 8]), {}, "takes no picture"),
        (NHWC, {"mean": (1, 2)}, "--mean has 2 values for 3 channels"),
        (Declared("x", "uint8", [1, 2, 4, 3]), {"scale": (255,)}, "do not apply"),
        (NHWC, {}, "p.png: not a whole picture"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, port, how, cause):
    (tmp_path / "p.png").write_text("<html>")
    with pytest.raises(UsageError, match=cause):
        read(tmp_path / "p.png", port, **how)


@pytest.fixture
def album(project):
    project.write("photos/.DS_Store", "")
    for name, pixels in (("a", PIXELS), ("b", PIXELS[::-1])):
        Image.fromarray(pixels).save(project.root / f"photos/{name}.png")
    return project.model("m", "(float[1,3,2,4] x) => (float[1,3,2,4] y) { y = Neg(x) }")


def test_every_picture_of_a_folder_is_judged(project, album):
    right = -(np.stack([PIXELS, PIXELS[::-1]])[..., ::-1] - np.float32([10, 20, 30])) / 2
    right[1, 0, 0, 0] += 1
    np.save(project.root / "out.npy", right.transpose(0, 3, 1, 2))
    run = project.nngate("check", album, *HOW, "--expected=out.npy")

    assert run.only["detail"] == "output y for b.png, 1 of 24 values differ"
    assert (run.folder / run.only["evidence"] / "actual-2.npz").exists()
    again = project.nngate(*shlex.split(run.only["repro"])[1:])
    assert (run.code, again.code, again.only["detail"]) == (1, 1, run.only["detail"])


def test_the_converter_builds_in_mean_and_scale_where_it_can(project, album):
    check = ["check", album, *HOW, "--preprocess=converter"]
    assert project.nngate(*check, "--toolchain=openvino").only["status"] == "pass"
    assert "onnxruntime cannot build mean and scale" in project.nngate(*check).refusal()
