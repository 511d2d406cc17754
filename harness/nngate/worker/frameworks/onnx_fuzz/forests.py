"""Adds a forest of decision trees, of ai.onnx.ml, whose trees have any form."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import numpy_helper

from nngate.worker.frameworks.for_onnx.onnx_emit import ML, ml_opset
from nngate.worker.frameworks.onnx_fuzz.draft import Draft

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_ONE_ENSEMBLE = 5  # The opset in which TreeEnsemble took the place of the older forests.


def _quarters(draft: Draft, count: int) -> list[float]:
    """Exact in any float, and often equal to a feature."""
    return [float(each) / 4 for each in draft.random.randint(-6, 7, count)]


def _forest(draft: Draft, width: int) -> dict[str, Any]:
    targets, leaves = draft.pick((1, 1, 3)), []
    rows: list[tuple[Any, ...]] = []
    for tree in range(draft.pick((1, 2, 4))):
        waiting, count = [(0, 0)], 1
        while waiting:
            number, depth = waiting.pop(0)
            if depth >= 3 or draft.chance(0.15 + 0.2 * depth):
                rows.append((tree, number, "LEAF", 0, 0))
                leaves += [(tree, number, target) for target in range(targets)]
            else:
                children = [count, count + 1][:: draft.pick((1, -1))]
                rows.append((tree, number, f"BRANCH_{draft.pick(_MODES)}", *children))
                waiting += [(count, depth + 1), (count + 1, depth + 1)]
                count += 2
    keys = ("treeids", "nodeids", "modes", "truenodeids", "falsenodeids")
    return {
        **{f"nodes_{key}": list(each) for key, each in zip(keys, zip(*rows))},
        **{f"target_{key}": list(each) for key, each in zip((*keys[:2], "ids"), zip(*leaves))},
        "nodes_featureids": draft.random.randint(0, width, len(rows)).tolist(),
        "nodes_values": _quarters(draft, len(rows)),
        "target_weights": _quarters(draft, len(leaves)),
        "base_values": _quarters(draft, targets),
        "n_targets": targets,
        "aggregate_function": draft.pick(("SUM", "SUM", "AVERAGE", "MIN", "MAX")),
    }


def _ensemble(draft: Draft, width: int) -> dict[str, Any]:
    """The forest of opset 5, which numbers its nodes and its leaves apart."""
    nodes: list[list[tuple[int, int]]] = []  # Each way out: whether to a leaf, and to which.
    leaves: list[int] = []
    targets = draft.pick((1, 1, 2))

    def grow(depth: int) -> tuple[int, int]:
        if depth and draft.chance(depth / 3):
            leaves.append(draft.pick(range(targets)))
            return 1, len(leaves) - 1
        number = len(nodes)
        nodes.append([])
        nodes[number] += [grow(depth + 1), grow(depth + 1)]
        return 0, number

    roots = [grow(0)[1] for _ in range(draft.pick((1, 1, 2, 3)))]
    order = draft.random.permutation(len(leaves)).tolist()
    found = {}
    for side, ways in zip(("true", "false"), zip(*nodes)):
        found[f"nodes_{side}leafs"] = [is_leaf for is_leaf, _ in ways]
        found[f"nodes_{side}nodeids"] = [order[n] if is_leaf else n for is_leaf, n in ways]
    modes = draft.random.randint(0, draft.pick((1, len(_MODES))), len(nodes))
    return {
        **found,
        "tree_roots": roots,
        "nodes_featureids": draft.random.randint(0, width, len(nodes)).tolist(),
        "nodes_modes": numpy_helper.from_array(modes.astype(np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array(_quarters(draft, len(nodes)), "f4")),
        "leaf_targetids": leaves,
        "leaf_weights": numpy_helper.from_array(np.array(_quarters(draft, len(leaves)), "f4")),
        "n_targets": targets,
        "aggregate_function": draft.pick((0, 1, 1, 2, 3)),
    }


def forest(draft: Draft) -> None:
    rows = [n for n in draft.tensors("f") if draft.values[n].ndim == 2 and draft.values[n].size]
    own = np.array(_quarters(draft, 24), np.float32).reshape(draft.pick(((6, 4), (24, 1), (1, 24))))
    x = draft.pick(rows) if rows and draft.chance(0.4) else draft.data(own, constant=False)
    newer = ml_opset(draft.opset) >= _ONE_ENSEMBLE
    op, write = ("TreeEnsemble", _ensemble) if newer else ("TreeEnsembleRegressor", _forest)
    draft.outputs.append(draft.add(op, x, domain=ML, **write(draft, draft.values[x].shape[1])))
