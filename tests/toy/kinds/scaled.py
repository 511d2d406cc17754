"""A toy kind of case, which is only a factor."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nngate.cache import digest
from nngate.cases.built import Model, Sample, Trial
from nngate.cases.case import Case
from nngate.cases.declare import add_case
from nngate.judge.compare import compare_trial
from nngate.kinds.base import CaseKind


@dataclass(frozen=True, kw_only=True, eq=False)
class Scaled(Case):
    kind = "scaled"

    factor: float


def scaled(name, factor):
    add_case(Scaled(id=f"toys/{name}", suite="toys", factor=factor))


class ScaledKind(CaseKind):
    def fits(self, case, cell):
        return cell.format == "toy"

    def operators(self, case, cell):
        return ["Scale"]

    def trial(self, case, test, folder):
        info = self.frameworks.get(test.cell.framework).write(case.factor, folder)
        x = np.arange(1, 5, dtype=np.float32)
        sample = Sample({"x": x}, {"y": x * case.factor})
        trial = Trial(Model.from_info(info), (sample,), "NumPy", digest(case.factor))
        return trial, partial(compare_trial, trial)


KIND = ScaledKind
