"""Turns a run's timings and metrics into budgets. The rest of the file stays as it was typed."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit

from nngate.config.tools import options_tag, split_label
from nngate.errors import UsageError, unknown
from nngate.files import read_text, write_atomically
from nngate.judge import budgets, latency
from nngate.judge.budgets import Budget
from nngate.results import FALLBACKS, OWN_METRICS, Result, Source, Status, Timing, Verdict

_RECORDED = ("p50", "p90", "mean", "memory")
_FOR_TIMES, _FOR_METRICS = 25, 1  # The margins in percent, unless the user gives one.
_IDENTITY = ("case", "toolchain", "precision", "target", "framework", "batch", "machine", "setup")


def record(
    root: Path, results: Sequence[Result], margin: float | None, reason: str, only: Sequence[str]
) -> Counter[str]:
    """Record budgets, and count the results by what was done. A refusal changes nothing."""
    path, before = budgets.path_of(root), budgets.read(root)
    text = read_text(path) if path.exists() else f"format = {budgets.FORMAT}\n"
    document: Any = tomlkit.parse(text)
    if not isinstance(document.setdefault("budget", tomlkit.aot()), tomlkit.items.AoT):
        raise UsageError(f"{path}: write each budget under [[budget]], so that more can be added")
    places = {_identity(budget): n for n, budget in enumerate(before)}
    counts: Counter[str] = Counter()
    fresh: dict[object, dict[str, Any]] = {}
    told = {name for result in results for name in result.resources}
    for name in set(only) - told:
        raise UsageError(f"--metric: in this run, {unknown('metric', name, told)}")
    # Where several releases or opsets share a budget, the slowest comes last and sets it.
    for result in sorted(results, key=lambda r: latency.typical(r.latency_ms or {})):
        if result.timing and (result.timing.throttled or result.verdict is Verdict.FLAKY):
            counts["throttled or flaky, and not taken"] += 1
        elif result.timing and not only:
            keys = _of_timing(result, result.timing, _FOR_TIMES if margin is None else margin)
            if keys.keys() & set(_RECORDED):
                fresh[_identity(Budget.read(keys, path))] = keys
    for result in (each for each in results if each.verdict is not Verdict.FLAKY):
        if limits := _of_metrics(result, margin, only):
            keys = _subject(result, setup=options_tag(result.changed_options))
            identity = _identity(Budget.read(keys | {"metrics": limits}, path))
            so_far = fresh.setdefault(identity, keys | {"metrics": tomlkit.inline_table()})[
                "metrics"
            ]
            so_far.update({name: max(x, so_far.get(name, x)) for name, x in limits.items()})
    for identity, keys in fresh.items():
        if identity not in places:
            document["budget"].append(keys | ({"reason": reason} if reason else {}))
            counts["added"] += 1
            continue
        old, new = before[places[identity]], Budget.read(keys, path)
        then, now = (each.limits | each.metrics for each in (old, new))
        looser = [name for name, limit in now.items() if limit > then.get(name, math.inf)]
        if looser and not reason and old.definition == new.definition:
            raise UsageError(
                f"{keys['case']}: its {looser[0]} would be allowed "
                f"{keys.get('metrics', keys)[looser[0]]}, which is more than now: "
                "that needs --reason"
            )
        table = document["budget"][places[identity]]
        if "metrics" in keys:  # Limits of other metrics stay.
            table["metrics"].update(keys.pop("metrics"))
        table.update(keys | ({"reason": reason} if reason else {}))
        counts["replaced"] += 1
    if fresh:
        write_atomically(path, tomlkit.dumps(document).encode())
    return counts


def _identity(budget: Budget) -> object:
    return bool(budget.metrics), *(getattr(budget, name) for name in _IDENTITY)


def _of_metrics(
    result: Result, margin: float | None, only: Sequence[str]
) -> dict[str, int | float]:
    """The limits. By default no times, and only where the toolchain tells metrics of its own."""
    names = [name for name in result.resources if name in only]
    if not only and result.resources.keys() - OWN_METRICS:
        names = [name for name in result.resources if not _is_noisy(result, name)]
    if not (result.status.is_success or result.status in (Status.SLOW, Status.LOST)):
        return {}

    def limit(name: str) -> int | float:
        usual = _FOR_TIMES if _is_noisy(result, name) else _FOR_METRICS
        percent = 0 if name == FALLBACKS else usual if margin is None else margin
        amount = result.metrics[name]
        allowed = amount * (1 + percent / 100)
        return math.floor(allowed) if float(amount).is_integer() else max(amount, round(allowed, 6))

    return {name: limit(name) for name in names}


def _is_noisy(result: Result, name: str) -> bool:
    return name.endswith("_ms") and result.resources[name] is Source.MEASURED


def _of_timing(result: Result, timing: Timing, margin: float) -> dict[str, Any]:
    measured = latency.figures(result.latency_ms or {}, timing)
    if "p50" in measured:
        measured.pop("mean", None)  # A single stall would distort it.
    allowed = {n: measured[n] * (1 + margin / 100) for n in _RECORDED if n in measured}
    return _subject(result, machine=timing.machine, setup=budgets.setup_of(result, timing)) | {
        name: f"{math.ceil(x / 2**20)} MiB" if name == "memory" else f"{x:.4f} ms"
        for name, x in allowed.items()
    }


def _subject(result: Result, **conditions: str) -> dict[str, Any]:
    keys = {
        "case": os.path.normpath(result.case),
        "toolchain": split_label(result.toolchain)[0],
        "precision": result.precision,
        "target": result.target,
        "framework": split_label(result.framework)[0],
        "batch": result.batch,
        **conditions,
        "definition": result.definition,
    }
    return {name: value for name, value in keys.items() if value}
