"""Users' model files."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from nngate.cases.built import Trial
from nngate.cases.case import CHECK, FileCase
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.tools import Tool
from nngate.judge.bounds import TABLE as TABLE
from nngate.judge.bounds import Bounds as Bounds
from nngate.judge.compare import Judge
from nngate.judge.compare import compare as compare
from nngate.judge.compare import compare_trial as compare_trial
from nngate.judge.goldens import Golden as Golden
from nngate.kinds.base import CaseKind, Options
from nngate.kinds.base import types_fit as types_fit
from nngate.kinds.file.file_judge import FileJudge
from nngate.kinds.file.user_models import UserModels


class FileKind(CaseKind[FileCase]):
    @cached_property
    def _models(self) -> UserModels:
        return UserModels(self.frameworks, self.scratch)

    def operators(self, case: FileCase, cell: Cell) -> Iterable[str]:
        return self._models.given(case, cell.framework).trial.model.ops

    def check(self, case: FileCase, framework: Tool) -> None:
        self._models.check(case, framework)

    def trial(self, case: FileCase, test: Test, folder: Path) -> tuple[Trial, Judge]:
        judge = self._models.judge(case, test.cell)
        return judge.trial, judge

    def definition(self, case: FileCase, test: Test, trial: Trial) -> str:
        return self._models.definition(case, test.cell.framework)

    def as_judged(self, trial: Trial, judge: Judge) -> Trial:
        assert isinstance(judge, FileJudge)
        return judge.trial

    @classmethod
    def command(cls, case: FileCase, test: Test, ids: Sequence[str]) -> tuple[list[str], Options]:
        if case.suite != CHECK:
            return super().command(case, test, ids)
        paths = [case.typed or name if name == case.id else name for name in ids]
        words = ["check", *(f"./{path}" if path.startswith("-") else path for path in paths)]
        return words, [*_file_options(case), ("latency", test.timed)]


def _file_options(case: FileCase) -> Options:
    how, labelled = case.preprocessing, case.labelled
    return [
        *(("inputs", inputs) for inputs, _ in case.data_sets),
        ("labelled", labelled and labelled.folder),
        ("labels", labelled and labelled.names),
        ("max-accuracy-loss", labelled and f"{labelled.max_loss:g}"),
        *(("expected", expected) for _, expected in case.data_sets),
        *(("calibration", path) for path in case.calibration),
        *(("shape", shape) for shape in case.shapes),
        ("samples", case.samples or None),
        *(("range", each) for each in case.ranges),
        *(("state", each) for each in case.states),
        ("steps", case.steps or None),
        *(("measure", str(each)) for each in case.measures),
        ("measure-outputs", ",".join(case.measure_outputs)),
        ("letterbox", case.letterbox),
        ("no-letterbox", case.letterbox is False),
        ("input-names", ",".join(case.input_names)),
        ("output-names", ",".join(case.output_names)),
        ("mean", ",".join(map(str, how.mean))),
        ("scale", ",".join(map(str, how.scale))),
        ("channel-order", how.bgr and "bgr"),
        ("preprocess", how.by_converter and "converter"),
        ("trust", case.trusted),
    ]


KIND = FileKind
