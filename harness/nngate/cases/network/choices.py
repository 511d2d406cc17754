"""Follows a toolchain's TopK, ArgMax and NMS wherever it chose between values that are tied.

Rounding may decide such a choice either way, and all that follows changes with it. So the expected
outputs are computed again with each of its choices that the reference's own values allow.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nngate.cases.network import regions
from nngate.cases.network.forward import Weights, forward, walk
from nngate.cases.network.layer import CHOICES, Array, Layer

Slack = Callable[[Array], Array]  # Gives the allowed error of each value.


def downstream(layers: Sequence[Layer]) -> frozenset[str]:
    """The names of the choices, and of all the layers that depend on one."""
    found: set[str] = set()
    for layer in layers:
        if layer.kind in CHOICES or found.intersection(layer.inputs):
            found.add(layer.name)
    return frozenset(found)


def followed(
    layers: Sequence[Layer],
    weights: Mapping[str, Weights],
    inputs: Weights,
    claimed: Mapping[str, Array],
    slack: Slack,
) -> dict[str, Array]:
    own_boxes = {}

    def step(layer: Layer, operands: list[Array]) -> Array:
        own = forward(layer, operands, weights[layer.owner])
        claim = claimed.get(layer.name)
        if layer.kind not in CHOICES or claim is None or claim.shape != own.shape:
            return own
        if layer.kind == "argmax":
            scores = np.moveaxis(operands[0], 1, -1)
            return _ranked(scores, own[..., None], claim[..., None], slack)[..., 0]
        if layer.kind == "top_k":
            return _ranked(operands[0], own, claim, slack)
        pictures = zip(*operands, np.split(claim, len(operands[0])), strict=True)
        found = [_suppressed(layer, boxes, scores, said, slack) for boxes, scores, said in pictures]
        if any(each is None for each in found):
            return own
        # Later layers use the claimed boxes, as size picks a map. The judge uses ours.
        own_boxes[layer.name] = np.concatenate([each for each in found if each is not None])
        return claim.astype(np.float64)

    return walk(layers, inputs, step) | own_boxes


def _ranked(scores: Array, own: Array, claim: Array, slack: Slack) -> Array:
    """For each row, `claim` if its indices differ and their scores tie with `own`'s; else `own`."""
    places = np.clip(claim, 0, scores.shape[-1] - 1).astype(np.int64)
    best, got, allowed = (
        np.take_along_axis(values, where, -1)
        for values, where in ((scores, own), (scores, places), (slack(scores), own))
    )
    tied = ((places == claim) & (np.abs(best - got) <= 2 * allowed)).all(-1)
    different = (np.diff(np.sort(places)) > 0).all(-1)
    return np.where((tied & different)[..., None], places, own)


def _suppressed(
    layer: Layer, boxes: Array, scores: Array, claim: Array, slack: Slack
) -> Array | None:
    """Our boxes that match the claimed ones, or None if NMS could not keep them in that order."""
    near = np.argsort(-scores, kind="stable")[: 2 * layer.settings["among"]]
    margin, drift = 2 * slack(scores)[near], float(np.median(slack(boxes)[near]))
    boxes, scores = boxes[near], scores[near]
    # A box's overlap with any other is as unsure as its sides are.
    unsure = np.minimum(4 * drift / np.maximum((boxes[:, 2:] - boxes[:, :2]).min(1), drift), 0.1)
    possible, certain = np.ones(len(near), bool), np.ones(len(near), bool)
    kept = []
    for box in claim:
        allowed = possible & (scores + margin >= scores[certain].max(initial=-np.inf))
        if not allowed.any() or not np.isfinite(box).all():
            return None
        chosen = int(np.where(allowed, np.abs(boxes - box).max(1), np.inf).argmin())
        overlap = regions.overlaps(boxes[chosen], boxes) - layer.settings["overlap"]
        possible &= overlap <= unsure
        certain &= overlap <= -unsure
        possible[chosen] = certain[chosen] = False
        kept.append(chosen)
    return boxes[kept]
