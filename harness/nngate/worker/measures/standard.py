"""The standard task measures, each by the library that the field uses for it."""

from __future__ import annotations

from typing import Any

import numpy as np
import sklearn
from pycocotools import mask as coco
from scipy.optimize import linear_sum_assignment
from skimage.metrics import peak_signal_noise_ratio
from sklearn import metrics

from nngate.worker.values import Array

FACTS = {
    "package": "scikit-learn",
    "default_version": "1.9.1",
    "formats": ["onnx"],
    "pins": [{"install": ["scikit-image==0.26.0", "pycocotools==2.0.11"]}],
}
_SAME_OBJECT = 0.5
_IDENTICAL_DB = 150.0


class Adapter:
    def describe(self) -> dict[str, str]:
        return {"version": sklearn.__version__}

    def agreement(self, want: Array, got: Array) -> float:
        return float(metrics.accuracy_score(want, got))

    def cosine(self, want: Array, got: Array) -> float:
        """The lowest among the rows."""
        pairs = zip(want[:, None], got[:, None])
        return min(float(metrics.pairwise.cosine_similarity(*pair)[0, 0]) for pair in pairs)

    def mean_iou(self, want: Array, got: Array) -> float:
        """Classes count by their area, so that a stray pixel of a new one is no large loss."""
        return float(metrics.jaccard_score(want, got, average="weighted", zero_division=0))

    def psnr(self, want: Array, got: Array) -> float:
        with np.errstate(divide="ignore"):
            ratio = peak_signal_noise_ratio(want, got, data_range=np.ptp(want) or 1)
        return min(float(ratio), _IDENTICAL_DB)

    def matched(self, wanted: Any, found: Any) -> int:
        """How many boxes have a partner of their class. A row is x, y, width, height and class."""
        if not (len(wanted) and len(found)):
            return 0
        overlaps = coco.iou(wanted[:, :4], found[:, :4], [0] * len(found))
        partners = (overlaps >= _SAME_OBJECT) & (wanted[:, 4:] == found[:, 4])
        return int(partners[linear_sum_assignment(partners, maximize=True)].sum())
