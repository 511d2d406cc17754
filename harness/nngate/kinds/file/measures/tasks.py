"""The measures that read one output, and a user's own."""

import numpy as np

from nngate.cases.built import Sample, Tensors
from nngate.cases.measure import Measure
from nngate.errors import Invalid, Lost
from nngate.judge.numbers import Array
from nngate.kinds.file.measures.task import Context, Misfit, Score, Task
from nngate.worker.values import Value

_TIE = 2e-4  # Of the scores' spread: twice what fp32 may be off by.


class Top1(Task):
    metric, words = "top1_agreement", "the agreement of the best classes"
    needs = "a list of scores for each item"

    def fits(self, x: Array) -> bool:
        return sum(side > 1 for side in x.shape[1:] or x.shape) == 1 and x.dtype != np.int64

    def score(self, sample: Sample, actual: Tensors) -> Score:
        want, got = (x.reshape(len(x) if x.ndim > 1 else 1, -1) for x in self.pair(sample, actual))
        return self._agreement(want, got)

    def _agreement(self, want: Array, got: Array) -> Score:
        """Where the reference's own scores tie, either class is right."""
        if not len(want):
            return Score(0, 0)
        best, chosen = want.argmax(1), got.argmax(1)
        behind = want.max(1) - want[np.arange(len(want)), chosen]
        tied = behind < _TIE * (want.max(1) - np.median(want, 1))
        return Score(
            self.library("agreement", want=np.where(tied, chosen, best), got=chosen), len(want)
        )


class NextToken(Top1):
    metric, words = "next_token_agreement", "the agreement of the next tokens"
    needs = "scores of the shape [batch, tokens, vocabulary] or [batch, vocabulary]"

    def fits(self, x: Array) -> bool:
        return x.ndim in (2, 3) and x.shape[-1] > 1 and x.dtype != np.int64

    def score(self, sample: Sample, actual: Tensors) -> Score:
        want, got = self.pair(sample, actual)
        kept = self.context.kept(sample, want.shape[:-1])
        return self._agreement(want[kept], got[kept])


class Embedding(Task):
    metric, words = "embedding_cosine", "the lowest cosine of an embedding"
    needs = "floats of the shape [batch, tokens, width] or [batch, width]"
    averaged = False

    def fits(self, x: Array) -> bool:
        return x.ndim in (2, 3) and x.shape[-1] > 1 and x.dtype != np.int64

    def chosen(self, offered: dict[str, Array]) -> list[str]:
        """Every output that fits, as a pooled one often comes with that of the tokens."""
        return [name for name, x in offered.items() if x.dtype.kind in "iuf" and self.fits(x)]

    def score(self, sample: Sample, actual: Tensors) -> Score:
        cosines = []
        for name in self.outputs:
            want, got = self.real(sample.expected, name), self.real(actual, name)
            if want.ndim == 3:  # A sum has the direction of the mean.
                kept = self.context.kept(sample, want.shape[:2])
                want, got = ((x * kept[..., None]).sum(1)[kept.any(1)] for x in (want, got))
            cosines += [self.library("cosine", want=want, got=got)] if want.any() else []
        return Score(min(cosines, default=0), len(cosines))


class Segmentation(Task):
    metric, words = "mask_iou", "the masks' intersection over union"
    needs = "a map of scores for each class, or a map of class numbers"
    nothing = "the reference finds one class alone, so a blank mask would pass: give --inputs"

    def fits(self, x: Array) -> bool:
        return x.ndim in (3, 4) and sum(side > 1 for side in x.shape[1:]) >= 2

    def score(self, sample: Sample, actual: Tensors) -> Score:
        want, got = self.pair(sample, actual)
        axis = -1 if self.context.channels_last else 1
        if want.ndim == 4 and 1 not in want.shape[1::2]:
            want, got = want.argmax(axis), got.argmax(axis)
        elif np.any(want % 1):  # One class, as a probability or as its logit.
            edge = 0.5 * (want.min() >= 0 and want.max() <= 1)
            want, got = want > edge, got > edge
        masks = {"want": want.ravel().astype(int), "got": got.ravel().astype(int)}
        return Score(self.library("mean_iou", **masks), np.ptp(masks["want"]) > 0)


class Psnr(Task):
    metric, words = "psnr_db", "the lowest PSNR, in dB,"
    needs = "a picture or a signal"
    averaged = False
    nothing = "the expected output is blank, so nothing is compared: give --inputs"

    def fits(self, x: Array) -> bool:
        return x.size > 1 and x.dtype not in (bool, np.int64)

    def score(self, sample: Sample, actual: Tensors) -> Score:
        want, got = (x if x.ndim > 1 else x[None] for x in self.pair(sample, actual))
        items = [pair for pair in zip(want, got, strict=True) if pair[0].size and np.ptp(pair[0])]
        ratios = [self.library("psnr", want=own, got=other) for own, other in items]
        return Score(min(ratios, default=0), len(ratios))


class Own(Task):
    """A user's function. It is first tried on outputs that are exactly right."""

    averaged = False

    def __init__(self, measure: Measure, context: Context, offered: Tensors) -> None:
        self.context, self._measure, self.outputs = context, measure, list(offered)
        self.metric, self.words = measure.name, f"the lowest result of {measure.name}"
        try:
            perfect = self._called(context.trial.samples[0].inputs, offered, offered)
        except Invalid as error:
            raise Misfit(str(error).partition(": ")[2]) from error
        if measure.minimum is None and not isinstance(perfect, bool):
            raise Misfit(f"it returns a number, so say the least that passes: {measure}=MINIMUM")
        self.minimum = 1 if measure.minimum is None else measure.minimum
        if not perfect >= self.minimum:
            raise Misfit(f"it returns {perfect} for outputs that are exactly right")

    def can_read(self, want: Value, got: Value) -> bool:
        """The sizes are for the function to judge, as when it counts detections."""
        return self.differs_in_one_size(want, got) or super().can_read(want, got)

    def score(self, sample: Sample, actual: Tensors) -> Score:
        sides = ({name: each[name] for name in self.outputs} for each in (sample.expected, actual))
        try:
            return Score(float(self._called(sample.inputs, *sides)))
        except Invalid as error:
            raise Lost(f"--measure {self._measure}: {str(error).partition(': ')[2]}") from error

    def _called(self, inputs: Tensors, expected: Tensors, actual: Tensors) -> bool | float:
        assert self._measure.file
        where = {"file": str(self._measure.file.absolute()), "name": self._measure.name}
        tensors = {"inputs": dict(inputs), "expected": dict(expected), "actual": dict(actual)}
        answer: bool | float = self.context.worker("own").ask("call", **where, **tensors)
        return answer


STANDARD: dict[str, type[Task]] = {
    "top1": Top1,
    "next-token": NextToken,
    "embedding": Embedding,
    "segmentation": Segmentation,
    "psnr": Psnr,
}
