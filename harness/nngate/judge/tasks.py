"""Task metrics, such as top-1 agreement or IoU. They are only reported; the gate is stricter."""

from collections.abc import Mapping

import numpy as np

from nngate.cases.network import regions
from nngate.cases.network.layer import Array
from nngate.cases.network.task import Task

_BOXES, _SAME_OBJECT = 20, 0.5
_IDENTICAL_DB = 150.0


def measure(
    task: Task, expected: Mapping[str, Array], actual: Mapping[str, Array], batch: int
) -> dict[str, float]:
    """The task's metrics, averaged over the batch."""
    function = {"classification": _classes, "segmentation": _masks, "restoration": _image}
    items = []
    for item in range(batch):
        want, got = (
            [
                np.nan_to_num(np.split(side[name], batch)[item].astype(float))
                for name in task.outputs
            ]
            for side in (expected, actual)
        )
        with np.errstate(all="ignore"):
            if task.kind in function:
                items.append(function[task.kind](want[0], got[0]))
            else:
                items.append(_boxes(*(_detections(task, *side) for side in (want, got))))
    means = {name: np.mean([each[name] for each in items]) for name in items[0]}
    return {name: round(float(np.nan_to_num(mean)), 4) for name, mean in means.items()}


def _classes(want: Array, got: Array) -> dict[str, float]:
    best, found = (np.argsort(-x.ravel(), kind="stable")[:5] for x in (want, got))
    return {
        "top1_agreement": float(best[0] == found[0]),
        "top5_agreement": len(set(best) & set(found)) / len(best),
    }


def _masks(want: Array, got: Array) -> dict[str, float]:
    a, b = want.argmax(1), got.argmax(1)
    shares = [((a == n) & (b == n)).sum() / ((a == n) | (b == n)).sum() for n in np.union1d(a, b)]
    return {"mask_iou": float(np.mean(shares))}


def _image(want: Array, got: Array) -> dict[str, float]:
    ratio = np.ptp(want) ** 2 / np.mean((want - got) ** 2)
    return {"psnr_db": float(np.clip(10 * np.log10(ratio), -_IDENTICAL_DB, _IDENTICAL_DB))}


def _detections(task: Task, boxes: Array, scores: Array) -> tuple[Array, Array]:
    """The best boxes after suppression, and their classes."""
    boxes, scores = (x.reshape(-1, x.shape[-1]) for x in (boxes, scores))
    if boxes.shape[-1] != 4:  # The boxes run along the last axis.
        boxes, scores = boxes.T, scores.T
    if task.kind == "detection-by-centres":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    kept = regions.suppress(boxes, scores.max(1), _BOXES, _SAME_OBJECT, len(boxes))
    return boxes[kept], scores[kept].argmax(1)


def _boxes(want: tuple[Array, Array], got: tuple[Array, Array]) -> dict[str, float]:
    free, overlaps = np.ones(len(got[0]), bool), []
    for box, kind in zip(*want, strict=True):
        shares = np.nan_to_num(regions.overlaps(box, got[0])) * (free & (got[1] == kind))
        if shares.max() >= _SAME_OBJECT:
            free[shares.argmax()] = False
            overlaps.append(shares.max())
    return {
        "boxes_matched": len(overlaps) / len(want[0]),
        "box_iou": float(np.mean(overlaps or [0])),
    }
