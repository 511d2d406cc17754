"""Adds an operator of ai.onnx.ml, such as a forest of decision trees."""

from __future__ import annotations

from typing import Any

import numpy as np

from nngate.worker.frameworks.onnx_fuzz.draft import ML, Draft

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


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


def classical(draft: Draft) -> None:
    rows = [n for n in draft.tensors("f") if draft.values[n].ndim == 2 and draft.values[n].size]
    own = np.array(_quarters(draft, 24), np.float32).reshape(draft.pick(((6, 4), (24, 1), (1, 24))))
    x = draft.pick(rows) if rows and draft.chance(0.4) else draft.data(own, constant=False)
    width = draft.values[x].shape[1]
    operators = {
        "TreeEnsembleRegressor": _forest(draft, width),
        "LinearRegressor": {
            "coefficients": _quarters(draft, 2 * width),
            "intercepts": _quarters(draft, 2),
            "targets": 2,
        },
        "Scaler": {"offset": _quarters(draft, width), "scale": _quarters(draft, width)},
        "Normalizer": {"norm": draft.pick(("L1", "L2"))},
        "Binarizer": {"threshold": _quarters(draft, 1)[0]},
        "Imputer": {"imputed_value_floats": _quarters(draft, width), "replaced_value_float": 0.25},
    }
    op = draft.pick([*operators, *["TreeEnsembleRegressor"] * 4])
    draft.outputs.append(draft.add(op, x, domain=ML, **operators[op]))


CHANGES = {classical: 1}
