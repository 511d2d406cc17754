"""The shape of the package: new things go in new files, and the rest does not know their names."""

import ast
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nngate
from nngate.config.facts import toolchain_names
from nngate.formats.registry import FORMATS, READERS
from nngate.frameworks.building import code_digest

PACKAGE = Path(nngate.__file__).parent
TOY = Path(__file__).with_name("toy")
FIXTURE = """
    from nngate.kinds.scaled import scaled

    scaled("double", 2.0)
    scaled("flip", -1.0)
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A copy of the package, with the files of toy/ added and none replaced."""
    package = tmp_path_factory.mktemp("extended") / "harness/nngate"
    shutil.copytree(PACKAGE, package)
    for file in TOY.rglob("*.py"):
        with (package / file.relative_to(TOY)).open("xb") as added:
            added.write(file.read_bytes())
    return package.parent


@pytest.fixture
def toys(project, extended):
    project.env["PYTHONPATH"] = str(extended)
    project.write(
        "nngate.toml", 'builtin = false\n[[matrix]]\nframework = "toy"\ntoolchain = "toyrun"'
    )
    return project


def test_a_new_kind_of_case_is_run_in_a_new_framework_and_reported(toys):
    toys.write("fixtures/toys.py", FIXTURE)
    found = toys.nngate("run", "--op=Scale")

    assert (found.code, found.statuses) == (1, {"double": "pass", "flip": "mismatch"}), found.text
    assert found["toys/flip"]["id"] == "toys/flip,toy,toyrun,fp32,sim"
    assert found["toys/flip"]["repro"] == "nngate run --case toys/flip --toolchain toyrun"
    assert (found.folder / found["toys/flip"]["evidence"] / "model.toy").exists()

    assert toys.nngate("report", str(found.folder), "--out=again").code == 1
    assert "toys/flip" in (toys.root / "again/report.html").read_text()


def test_a_file_of_a_new_format_is_checked(toys):
    for name, factor in (("right", 3), ("wrong", -3)):
        toys.write(f"{name}.toy", json.dumps({"factor": factor}))
    x = np.arange(1, 5, dtype=np.float32)

    right = toys.nngate("check", "right.toy")
    assert (right.code, right.only["status"], right.only["reference"]) == (0, "pass", "toy")
    wrong = toys.nngate("check", "wrong.toy", *toys.data(inputs={"x": x}, expected={"y": -3 * x}))
    assert (wrong.code, wrong.only["status"]) == (1, "mismatch")
    # With one oracle alone, a difference is nobody's fault.
    alone = toys.nngate("check", "wrong.toy")
    assert alone.only["status"] == "lost"
    assert "no second implementation confirms toy" in alone.only["detail"]


def modules():
    return [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(str(path.parent) for path in modules())
    assert {folder for folder, size in sizes.items() if size > 20} <= {"cli"}


def branches_on_names(source):
    """The lines that compare something with the name of a framework, format or toolchain."""
    names = {*FORMATS, *READERS, *toolchain_names(), *(each.kind for each in FORMATS.values())}
    names |= {suffix for each in FORMATS.values() for suffix in each.suffixes}
    for node in ast.walk(ast.parse(source)):
        method = getattr(getattr(node, "func", None), "attr", "")
        if isinstance(node, ast.Compare | ast.MatchValue) or method in ("startswith", "endswith"):
            words = {getattr(n, "value", getattr(n, "id", "")) for n in ast.walk(node)}
            if words & {*names, "COMPILED", "DEFAULT_FRAMEWORK"}:
                yield node.lineno


def test_at_most_five_lines_branch_on_a_name():
    assert list(branches_on_names('a == "onnx"\nb in ("pb", 1)\nc.endswith(".pb")\nd == "e"')) == [
        1,
        2,
        3,
    ]
    found = {
        f"{path}:{line}"
        for path in modules()
        if path.parts[0] not in ("worker", "frameworks", "formats")
        for line in branches_on_names((PACKAGE / path).read_text())
    }
    assert len(found) <= 5, found


def test_a_cache_key_cannot_name_a_missing_file():
    with pytest.raises(FileNotFoundError, match="renamed"):
        code_digest("frameworks/renamed.py")
