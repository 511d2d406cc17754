"""Tests that hold nngate's verdicts against toolchains which are wrong in one known way."""

import json

import onnx
import pytest

from kit import FAULTY, TOOLCHAINS

NEGATE = "(float[2,3] x) => (float[2,3] y) { y = Neg(x) }"


@pytest.fixture
def wrong(project):
    """Saves a model, with the code that the toolchain `wrong` runs for it."""
    table = f"[toolchains.wrong]\nadapter = {json.dumps(str(TOOLCHAINS / 'wrong.py'))}"
    project.settings(FAULTY, table)

    def save(name, code="", text=NEGATE, opset=17, **weights):
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        path = project.root / project.model(name, text, opset)
        model = onnx.load(path)
        model.doc_string = code
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, n) for n, x in weights.items()
        )
        onnx.save(model, path)
        return f"{name}.onnx"

    return save
