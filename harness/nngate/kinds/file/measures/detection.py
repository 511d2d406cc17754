"""Reads a detector's boxes from its outputs, and matches the toolchain's with the reference's."""

import numpy as np

from nngate.cases.built import Sample, Tensors
from nngate.cases.network import regions
from nngate.judge.numbers import Array
from nngate.kinds.file.measures.task import Score, Task
from nngate.worker.values import Value

# A box that is sure on one side needs a partner that is at least likely on the other.
_SURE, _LIKELY = 0.25, 0.125
_SAME_OBJECT, _MOST_BOXES, _MOST_CANDIDATES = 0.5, 300, 3000


class Detection(Task):
    metric, words = "boxes_matched", "the share of the boxes that are matched"
    needs = "boxes of the shape [batch, N, 4] with their scores, or YOLO's one output with both"
    nothing = f"no box has a score of {_SURE}, so nothing is compared: give pictures as --inputs"

    def chosen(self, offered: dict[str, Array]) -> list[str]:
        """The boxes, the scores, and the classes if those are apart."""
        tensors = {n: x for n, x in offered.items() if x.dtype.kind in "iuf" and x.ndim}
        for name, boxes in tensors.items():
            if boxes.ndim in (2, 3) and 4 in boxes.shape[-2:] and boxes.dtype != np.int64:
                self._across = boxes.shape[-1] != 4  # Whether the boxes run along the last axis.
                counts = self._rows(boxes).shape[:-1]
                others = {n: x for n, x in tensors.items() if n != name}
                alike = [
                    n for n, x in others.items() if self._rows(x).shape[: len(counts)] == counts
                ]
                whole = [n for n in alike if others[n].size and not np.any(others[n] % 1)]
                whole += [n for n in alike if not others[n].size and others[n].dtype.kind != "f"]
                labels = [n for n in whole if others[n].ndim == len(counts)]
                if scores := [n for n in alike if n not in labels and others[n].ndim <= boxes.ndim]:
                    return [name, scores[0], *labels[:1]]
        for name, x in tensors.items():
            if x.ndim == 3 or x.shape[1:] == (6,):
                self._across = x.ndim == 3 and 5 <= x.shape[1] < x.shape[2] != 6
                rows = self._rows(self.real(offered, name))
                if rows.shape[-1] >= 6 - self._across and np.all(abs(rows[..., 4] - 0.5) <= 0.51):
                    return [name]
        return []

    def can_read(self, want: Value, got: Value) -> bool:
        """The number of boxes may differ."""
        return self.differs_in_one_size(want, got) or super().can_read(want, got)

    def score(self, sample: Sample, actual: Tensors) -> Score:
        want, got = (
            [self._rows(self.real(x, n)) for n in self.outputs] for x in (sample.expected, actual)
        )
        if want[0].ndim == 2:
            want, got = ([x[None] for x in side] for side in (want, got))
        if len({x.shape[:2] for x in got}) > 1 or len(got[0]) != len(want[0]):
            return Score(0)
        found = counted = 0
        for item in range(len(want[0])):
            like = [x[item] for x in want]
            sides = [_objects([x[item] for x in side], like, self._across) for side in (want, got)]
            for (_, sure), (likely, _) in (sides, sides[::-1]):
                found += self.library("matched", wanted=sure, found=likely)
                counted += len(sure)
        return Score(found / max(counted, 1), counted)

    def _rows(self, x: Array) -> Array:
        return x.swapaxes(-1, -2) if self._across and x.ndim > 1 else x


def _objects(parts: list[Array], like: list[Array], across: bool) -> tuple[Array, Array]:
    """The likely objects, and the sure ones among them after suppression.

    The reference's outputs, `like`, decide how the numbers are read.
    """
    boxes, scores, classes = _columns(parts, like, across)
    theirs = like[0][:, :4]
    if np.any(theirs[:, 2:] < theirs[:, :2]):  # By centre and size.
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    likely = np.argsort(-scores, kind="stable")[: min(np.sum(scores >= _LIKELY), _MOST_CANDIDATES)]
    # A box with no area overlaps nothing, not even itself.
    sure = likely[(scores[likely] >= _SURE) & (boxes[likely, 2:] > boxes[likely, :2]).all(1)]
    apart = boxes[sure] + classes[sure, None] * 2 * np.abs(boxes).max(initial=0)  # Class by class.
    kept = sure[regions.suppress(apart, scores[sure], _MOST_BOXES, _SAME_OBJECT, len(sure))]
    rows = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], classes])
    return rows[likely], rows[kept]


def _columns(parts: list[Array], like: list[Array], across: bool) -> tuple[Array, Array, Array]:
    """Each row's box, score and class."""
    boxes = parts[0][:, :4]
    if len(parts) == 1:
        rest, theirs = parts[0][:, 4:], like[0][:, 4:]
        if rest.shape[1] == 2 and not across and not np.any(theirs[:, 1] % 1):
            return boxes, rest[:, 0], rest[:, 1]
        # YOLOv5 has a score for there being any object. Later ones, laid out across, have none.
        scores = rest if across else rest[:, :1] * rest[:, 1:]
        return boxes, scores.max(1), scores.argmax(1)
    scores, theirs = (x.reshape(len(x), x[0].size if len(x) else 1) for x in (parts[1], like[1]))
    if np.any((theirs < 0) | (theirs > 1)):  # Logits.
        if theirs.shape[1] > 1 and np.mean(theirs.argmax(1) == theirs.shape[1] - 1) > 0.5:
            # As in DETR, where the last class is "no object".
            scores = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))[:, :-1]
        else:
            scores = (1 + np.tanh(scores / 2)) / 2
    return boxes, scores.max(1), parts[2] if parts[2:] else scores.argmax(1)
