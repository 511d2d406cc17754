"""Holds the resources that a model takes against their budgets."""

from collections.abc import Sequence
from dataclasses import replace

from nngate.judge.budgets import Budget
from nngate.results import Outcome, Signature, Source, Stage, Status
from nngate.units import show_metric
from nngate.worker.names import suggestion


def ruled(outcome: Outcome, budgets: Sequence[Budget], options: str, definition: str) -> Outcome:
    """The outcome by the strictest limit of each metric. `options` is the toolchain's tag."""
    limits: dict[str, float] = {}
    for budget in budgets:
        if not _misfit(budget, options, definition):
            limits |= {name: min(x, limits.get(name, x)) for name, x in budget.metrics.items()}
    found = {name: outcome.metrics[name] for name in outcome.resources}
    outcome = replace(outcome, budget=limits)
    if over := [name for name, limit in limits.items() if found.get(name, 0) > limit]:
        detail = "; ".join(_excess(outcome, name) for name in over)
        stage = Stage.CONVERT if outcome.status is Status.COMPILED else Stage.RUN
        cause = Signature(",".join(over))
        return replace(outcome, status=Status.SLOW, stage=stage, detail=detail, signature=cause)
    doubts = [
        *(
            f"it has a budget for {name}, which the toolchain did not tell{suggestion(name, found)}"
            for name in limits
            if name not in found
        ),
        *(
            f"{_misfit(budget, options, definition)}: record one with `nngate budget RUN`"
            for budget in budgets
            if not budget.metrics.keys() <= limits.keys()
        ),
    ]
    if doubts:
        return replace(outcome, status=Status.LOST, stage=Stage.COMPARE, detail=doubts[0])
    return outcome


def _misfit(budget: Budget, options: str, definition: str) -> str:
    """Why a recorded budget does not apply. Empty if it does."""
    then = next((word for word in budget.setup.split() if word.startswith("options-")), "")
    if (budget.definition or then) and then != options:
        words = [tag or "the default options" for tag in (then, options)]
        return f"its budget was recorded with {words[0]}, and this run has {words[1]}"
    if definition and budget.definition not in ("", definition):
        return "the model has changed since its budget was recorded"
    return ""


def _excess(outcome: Outcome, name: str) -> str:
    amount, limit = outcome.metrics[name], outcome.budget[name]
    whose = " by the compiler's estimate" * (outcome.resources[name] is Source.ESTIMATED)
    share = f"{amount / limit - 1:.1%} " if limit else ""
    return (
        f"{name} is {show_metric(name, amount)}{whose}, "
        f"{share}over its budget of {show_metric(name, limit)}"
    )
