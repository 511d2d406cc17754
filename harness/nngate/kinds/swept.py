"""Variations of op cases. They are derived once, and kept in the cache if two references agree."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from nngate import cache
from nngate.cases.built import Trial
from nngate.cases.case import Case, OpCase, SweptCase, Variation
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost
from nngate.frameworks.building import code_digest
from nngate.frameworks.onnx import Onnx
from nngate.judge.compare import Judge, compare_trial
from nngate.kinds.base import CaseKind, Options
from nngate.kinds.generated.corpus import seed_of
from nngate.kinds.generated.graphs import Dropped, Generated
from nngate.worker import wire


class SweptKind(CaseKind[Variation]):
    def generated(self, declared: Case, framework: Tool) -> list[Variation]:
        """Only the default onnx has them, as its evaluator gives their outputs."""
        assert isinstance(declared, SweptCase)
        onnx, source = self.frameworks.default(self.project), declared.source
        if framework.label != onnx.tool.label or not isinstance(onnx, Onnx):
            return []
        code = code_digest("frameworks/onnx_fuzz/*.py", *onnx.worker_files)
        key = cache.digest(source.definition, [each.name for each in onnx.oracles()], code)
        folder = cache.folder("spec", f"swept-{key}", partial(_derive, onnx, self.project, source))
        return [
            Variation(
                id=declared.stem + name,
                suite=declared.suite,
                tier=declared.tier,
                precisions=tuple(each for each in precisions if each in source.precisions),
                tolerances=source.tolerances,
                source=source,
                model=folder / f"{name}.onnx",
                opset=opset,
            )
            for name, opset, precisions in json.loads((folder / "index.json").read_bytes())
        ]

    def fits(self, case: Variation, cell: Cell) -> bool:
        return cell.opset in (None, case.opset)

    def tests(self, case: Variation, cell: Cell, tier: str) -> list[Test]:
        return [Test(case, cell, case.opset)]

    def operators(self, case: Variation | SweptCase, cell: Cell) -> Iterable[str]:
        return [step.op for step in case.source.program.steps]

    def trial(self, case: Variation, test: Test, folder: Path) -> tuple[Trial, Judge]:
        made = wire.decode(case.model.with_suffix(".bin").read_bytes())
        made["facts"]["path"] = shutil.copy(case.model, folder / "model.onnx")
        trial = Generated.of(made).trial
        fed = [x.tobytes().hex() for x in made["samples"][0][0].values()]
        definition = cache.digest(trial.definition, fed)
        trial = replace(trial, reference=made["reference"], definition=definition)
        return trial, partial(compare_trial, trial)

    @classmethod
    def variant(cls, test: Test) -> Options:
        """No flags: a variation has only one opset."""
        return []


def _derive(onnx: Onnx, project: Project, source: OpCase, folder: Path) -> None:
    seed, index = seed_of(source, onnx.schemas, project), []
    try:
        variations = onnx.ask("sweep", seed=seed, folder=str(folder)) if seed else {}
    except Invalid as error:
        raise Lost(f"its variations cannot be derived: {error}") from error
    for name, made in variations.items():
        try:
            graph = Generated.of(made)
            made["reference"] = graph.agreed_by(onnx)
        except Dropped:
            (folder / f"{name}.onnx").unlink()
            continue
        (folder / f"{name}.bin").write_bytes(wire.encode(made))
        index.append([name, graph.trial.model.opset, graph.precisions])
    (folder / "index.json").write_text(json.dumps(index))


KIND = SweptKind
