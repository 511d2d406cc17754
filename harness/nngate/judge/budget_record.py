"""Turns a run's timings into budgets, and leaves the rest of the file as it was typed."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from nngate.config.tools import split_label
from nngate.errors import UsageError
from nngate.files import read_text, write_atomically
from nngate.judge import budgets, latency
from nngate.judge.budgets import Budget
from nngate.results import Result, Timing, Verdict

_RECORDED = ("p50", "p90", "mean", "memory")
_IDENTITY = ("case", "toolchain", "precision", "target", "framework", "batch", "machine", "setup")


def record(root: Path, results: Sequence[Result], margin: float, reason: str) -> Counter[str]:
    """Record budgets, and count the results by what was done. A refusal changes nothing."""
    path, before = budgets.path_of(root), budgets.read(root)
    text = read_text(path) if path.exists() else f"format = {budgets.FORMAT}\n"
    document: Any = tomlkit.parse(text)
    if not isinstance(document.setdefault("budget", tomlkit.aot()), tomlkit.items.AoT):
        raise UsageError(f"{path}: write each budget under [[budget]], so that more can be added")
    places = {_identity(budget): n for n, budget in enumerate(before)}
    counts: Counter[str] = Counter()
    fresh: dict[object, dict[str, Any]] = {}
    # Where several releases or opsets share a budget, the slowest comes last and sets it.
    for result in sorted(results, key=lambda r: latency.typical(r.latency_ms or {})):
        if result.timing and (result.timing.throttled or result.verdict is Verdict.FLAKY):
            counts["throttled or flaky, and not taken"] += 1
        elif result.timing:
            keys = _keys(result, result.timing, margin)
            if keys.keys() & set(_RECORDED):
                fresh[_identity(Budget.read(keys, path))] = keys
    for identity, keys in fresh.items():
        if identity not in places:
            document["budget"].append(keys | ({"reason": reason} if reason else {}))
            counts["added"] += 1
            continue
        old, new = before[places[identity]], Budget.read(keys, path)
        looser = [n for n, limit in new.limits.items() if limit > old.limits.get(n, math.inf)]
        if looser and not reason and old.definition == new.definition:
            raise UsageError(
                f"{keys['case']}: its {looser[0]} would be allowed {keys[looser[0]]}, which is "
                "more than now: that needs --reason"
            )
        document["budget"][places[identity]].update(keys | ({"reason": reason} if reason else {}))
        counts["replaced"] += 1
    if fresh:
        write_atomically(path, tomlkit.dumps(document).encode())
    return counts


def _identity(budget: Budget) -> object:
    return tuple(getattr(budget, name) for name in _IDENTITY)


def _keys(result: Result, timing: Timing, margin: float) -> dict[str, Any]:
    measured = latency.figures(result.latency_ms or {}, timing)
    if "p50" in measured:
        measured.pop("mean", None)  # A single stall would distort it.
    allowed = {n: measured[n] * (1 + margin / 100) for n in _RECORDED if n in measured}
    keys = {
        "case": os.path.normpath(result.case),
        "toolchain": split_label(result.toolchain)[0],
        "precision": result.precision,
        "target": result.target,
        "framework": split_label(result.framework)[0],
        "batch": result.batch,
        "machine": timing.machine,
        "setup": budgets.setup_of(result, timing),
        "definition": result.definition,
        **{
            name: f"{math.ceil(x / 2**20)} MiB" if name == "memory" else f"{x:.4f} ms"
            for name, x in allowed.items()
        },
    }
    return {name: value for name, value in keys.items() if value}
