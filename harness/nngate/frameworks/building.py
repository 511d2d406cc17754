"""Keeps what a framework builds, with what the framework itself computes from it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as remembered
from itertools import chain
from pathlib import Path

from nngate import cache
from nngate.cases import tensorfile
from nngate.cases.built import Model, Tensors
from nngate.cases.case import RecordedCase
from nngate.config.facts import WORKER
from nngate.config.tools import Tool
from nngate.errors import Invalid
from nngate.frameworks import export
from nngate.resources.lab import Lab
from nngate.results import Outcome, Status
from nngate.worker.values import Value

_HEAVY = 64 << 20


@remembered
def code_digest(*globs: str) -> str:
    """Names the worker's code that fills a cache, so that a new nngate fills its own."""
    files = {glob: list(WORKER.glob(glob)) for glob in (*globs, "wire.py", "values.py")}
    if missing := [glob for glob, found in files.items() if not found]:
        raise FileNotFoundError(f"nngate has no file worker/{missing[0]}")
    return cache.content_digest(*sorted(chain(*files.values())))


@dataclass(frozen=True)
class Build:
    framework: Tool
    model: Model
    own: Tensors | None  # ONNX has no runtime of its own; there the checker speaks.

    def confirm(self, judge: Callable[[list[Value]], Outcome]) -> None:
        """A toolchain is not to blame for what the framework gets wrong too."""
        if self.own is not None:
            outcome = judge([self.own[port.name] for port in self.model.outputs])
            if outcome.status is not Status.PASS:
                label = self.framework.label
                raise Invalid(f"{label} itself does not compute the golden: {outcome.detail}")


def cached(
    lab: Lab,
    case: RecordedCase,
    framework: Tool,
    format: str,
    variant: object,
    write: Callable[[Path, str], export.ModelInfo],
    inputs: Callable[[Model], Tensors],
) -> Build:
    """The case in `format`. `write` puts it into a folder, in a format that it is told."""

    def build(folder: Path) -> None:
        def relieve() -> None:
            """TensorFlow gives little back, so the copies that each step makes would add up."""
            if sum(file.stat().st_size for file in folder.rglob("*")) > _HEAVY:
                lab.worker(framework).renew()

        lab.worker(framework)
        facts = write(folder, "saved_model" if format == "tflite" else format)
        relieve()
        facts = export.exported(lab, framework, export.sound(facts, framework), format, folder)
        if format != "onnx":
            model = Model.from_facts(facts)
            relieve()
            own = export.evaluate(lab, framework, model, inputs(model))
            (folder / "own.npz").write_bytes(tensorfile.pack(own))
            relieve()
        (folder / "facts.json").write_text(json.dumps({**facts, "path": Path(facts["path"]).name}))

    code = code_digest(
        f"frameworks/{framework.name}.py",
        f"frameworks/for_{framework.name}/*.py",
        "frameworks/litert.py",
        "frameworks/rounding.py",
        "tflite.py",
    )
    key = cache.digest(case.definition, framework.label, format, variant, code)
    folder = cache.folder("models", f"{key}-{case.id}", build)
    facts = json.loads((folder / "facts.json").read_bytes())
    own = tensorfile.read(folder / "own.npz")[0] if format != "onnx" else None
    return Build(framework, Model.from_facts({**facts, "path": folder / facts["path"]}), own)
