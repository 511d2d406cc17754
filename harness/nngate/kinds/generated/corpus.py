"""Writes the built-in ONNX cases into one file, from which graphs are generated."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nngate import cache
from nngate.cases.case import OpCase
from nngate.cases.forms import NoForm, Schemas, form_at
from nngate.cases.load import load_cases
from nngate.config.project import BUILT_IN, Project
from nngate.config.settings import Settings
from nngate.errors import Lost
from nngate.frameworks.onnx import Onnx
from nngate.judge import goldens
from nngate.worker import wire

# A graph's opset is from the first of these lists with one that its first case exists at.
_OPSETS = ((13, 17, 17, 19, 21), (23,), (12,))
_MOST_VALUES = 3000
_DRAWS = ("Random", "Bernoulli", "Multinomial")


def corpus_file(onnx: Onnx) -> Path:
    """A project's own cases are not in it, so an id means the same in every project."""

    def fill(folder: Path) -> None:
        cache.progress("collecting the cases that graphs are generated from, once")
        project = Project(BUILT_IN, Settings(builtin=False))
        cases = load_cases(project).cases
        own = [c for c in cases if isinstance(c, OpCase) and c.framework == onnx.tool.name]
        seeds = (
            seed_of(case, onnx.schemas, project) for case in sorted(own, key=lambda case: case.id)
        )
        (folder / "corpus.bin").write_bytes(wire.encode(list(filter(None, seeds))))

    files = cache.content_digest(*sorted((BUILT_IN / "fixtures").rglob("*.py")), Path(__file__))
    return cache.folder("spec", f"fuzz-{onnx.tool.label}-{files}", fill) / "corpus.bin"


def seed_of(case: OpCase, schemas: Schemas, project: Project) -> dict[str, Any] | None:
    """The case as the worker takes it. None if it is too large, random, or not of plain numbers."""
    program, forms = case.program, {}
    if sum(np.prod(each.shape) for each in program.data.values()) > _MOST_VALUES:
        return None
    values = program.draw(case.id)
    plain = all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in values.values())
    if not plain or any(
        step.op.startswith(_DRAWS) or step.keywords.get("training_mode") for step in program.steps
    ):
        return None
    for opset in {each for group in _OPSETS for each in group if case.is_for(str(each))}:
        with suppress(NoForm):
            form = form_at(program, schemas, opset)
            forms[str(opset)] = {"nodes": form.nodes, "literals": list(form.constants())}
    opsets = ([each for each in group if str(each) in forms] for group in _OPSETS)
    if not forms:
        return None
    data = [
        {"name": n, "value": values[n], "constant": d.constant} for n, d in program.data.items()
    ]
    known: dict[str, Any] = {
        "id": case.id,
        "data": data,
        "outputs": program.outputs,
        "forms": forms,
    }
    known["golden"] = None
    with suppress(Lost):  # It has no golden.
        golden = goldens.load(project, case)
        known["golden"] = list(golden.outputs.values()) if golden.overruled else None
    return known | {"opsets": next(filter(None, opsets))}
