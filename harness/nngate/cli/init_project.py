"""A new project, with an example of each way to add a model."""

from pathlib import Path

from nngate.cases.case import ModelCase, OpCase
from nngate.cases.expression import onnx_ops
from nngate.cases.load import load_cases
from nngate.cases.program import Program
from nngate.config import tools
from nngate.config.project import SETTINGS, Project
from nngate.data import const, normal
from nngate.errors import Exit, Invalid, Lost, UsageError
from nngate.files import write_atomically
from nngate.frameworks.base import Framework
from nngate.frameworks.pool import Frameworks
from nngate.kinds.pool import Kinds
from nngate.resources import Resources
from nngate.run import record

_FILE = "fixtures/models/my-file.onnx"
_TEXTS = {
    SETTINGS: """\
format = 1

# Set this to false to run your own cases alone.
builtin = true

# What a bare `nngate run` runs. Each key may be a list, and there may be more rows.
[[matrix]]
framework = "onnx"
toolchain = "onnxruntime"
""",
    "conftest.py": """\
pytest_plugins = ["nngate.plugin"]
""",
    "suites/test_models.py": """\
import pytest


@pytest.mark.cases("models")
def test_model(case, gate):
    gate.verify(case)
""",
    "fixtures/models/my_definition.py": '''\
"""A model as a definition, which is built in ONNX and in TensorFlow.

After a change, record its golden again: nngate golden record --case models/my-definition

A model file, such as my-file.onnx beside this one, is a case as it is. Its data may lie beside it,
in my-file.inputs.npz and my-file.expected.npz.
"""

from nngate import Graph, model


@model("my-definition")
def my_definition(g: Graph) -> None:
    x = g.image("image", 32)
    for channels in (16, 32):
        x = g.relu(g.batch_norm(g.conv(x, channels, 3, stride=2)))
    g.output("logits", g.dense(g.global_average_pool(x), 10))
    g.task("classification", "logits")
''',
}


def write_project(folder: Path) -> tuple[list[Path], record.Finding]:
    """The files that were written, and how the recording of the golden went."""
    paths = [folder / name for name in (*_TEXTS, _FILE)]
    if taken := [path for path in paths if path.exists() or path.is_symlink()]:
        raise UsageError(f"{taken[0]} exists, so nothing was written: name another folder")
    with Resources() as resources:
        frameworks = Frameworks(resources.workers, resources.scratch)
        onnx = frameworks.get(tools.reader("onnx", folder))
        try:
            example = _example_file(onnx, resources.scratch.new_folder())
        except (Lost, Invalid) as error:
            return [], record.Finding(Exit.INCOMPLETE, f"nothing was written: {error}")
        for path, content in zip(paths, [*map(str.encode, _TEXTS.values()), example], strict=True):
            write_atomically(path, content)
        project = Project.find(folder)
        name = "models/my-definition"
        (case,) = [c for c in load_cases(project, name.__eq__).cases if c.id == name]
        assert isinstance(case, ModelCase)
        return paths, record.examine(
            Kinds(project, resources), project, case, onnx.tool, record=True, force=False
        )


def _example_file(onnx: Framework, folder: Path) -> bytes:
    weights = const(normal(8, 3, 3, 3, scale=0.2))
    program = Program.of([onnx_ops.Relu(onnx_ops.Conv(normal(1, 3, 16, 16), weights))])
    case = OpCase(id="my-file", suite="", program=program)
    build = onnx.build_program(case, onnx.native_format, None, program.draw(case.id), folder)
    return build.model.path.read_bytes()
