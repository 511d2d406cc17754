"""Compares the results of two runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from nngate.config.tools import options_tag
from nngate.judge import latency, signature
from nngate.report import resources
from nngate.report.summary import by_version, headline
from nngate.results import OWN_METRICS, Result, Source, Stage, Status, Verdict
from nngate.units import show_duration, show_metric
from nngate.wording import counted

# A time that was measured once counts only if it differs by this ratio, and by this much.
_NOISY, _NOISE_MS = 3, 5000


class Kind(StrEnum):
    REGRESSION = "regression"
    MISSING = "missing"
    CHANGED = "changed failure"
    SLOWDOWN = "slowdown"
    ON_OTHER_BOARDS = "timed on other boards"
    GROWTH = "growth"
    FIX = "fix"
    SAVING = "saving"
    UNSTABLE = "unstable"
    ADDED = "added"


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: Result | None
    new: Result | None
    words: str


def changes(
    old: Sequence[Result], new: Sequence[Result], slowdown: float, growth: float = 1.01
) -> list[Change]:
    """The changes, most serious first. Times and metrics count if they pass these ratios."""
    found: list[Change] = []
    for before, after in _paired(old, new):
        found += filter(None, [_change(before, after, slowdown)])
        found += _of_resources(before, after, growth) if before and after else ()
    return sorted(map(_with_cpus, found), key=lambda change: list(Kind).index(change.kind))


def _of_resources(old: Result, new: Result, growth: float) -> Iterator[Change]:
    moved: dict[Kind, list[str]] = defaultdict(list)
    for name in (name for name in old.resources if name in new.resources):
        before, after = old.metrics[name], new.metrics[name]
        low, high = sorted((before, after))
        is_a_time = name.endswith("_ms") and new.resources[name] is Source.MEASURED
        if high > (max(_NOISY * low, low + _NOISE_MS) if is_a_time else growth * low):
            share = f": {after / before - 1:+.1%}" if before else ""
            moved[Kind.GROWTH if after > before else Kind.SAVING].append(
                f"{resources.title(name, new.resources[name])} {show_metric(name, after)}, "
                f"from {show_metric(name, before)}{share}"
            )
    if new.status.is_success and (
        untold := old.resources.keys() - new.resources.keys() - OWN_METRICS
    ):
        moved[Kind.GROWTH].append(f"it no longer tells {', '.join(sorted(untold))}")
    return (Change(kind, old, new, "; ".join(words)) for kind, words in moved.items())


def _with_cpus(change: Change) -> Change:
    """The change, with the two kinds of CPU if they differ: the toolchain may not be the cause."""
    before, after = (result and result.cpu for result in (change.old, change.new))
    if before and after and before != after:
        return replace(change, words=f"{change.words} (the CPU was {before}, and is now {after})")
    return change


def _paired(
    old: Sequence[Result], new: Sequence[Result]
) -> Iterator[tuple[Result | None, Result | None]]:
    """Pair tests that differ only in version or, with one toolchain per run, in toolchain."""
    names = [{result.toolchain.partition("==")[0] for result in run} for run in (old, new)]
    renamed = names[0] != names[1] and len(names[0]) == len(names[1]) == 1
    kin: dict[object, tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for side, run in enumerate((old, new)):
        for r in sorted(run, key=lambda r: (by_version(r.framework), by_version(r.toolchain))):
            tool = (
                None
                if renamed
                else (r.toolchain.partition("==")[0], options_tag(r.changed_options))
            )
            exporter = r.framework.partition("+")[2]
            made = (r.framework.partition("==")[0], exporter, r.opset, r.batch)
            kin[r.suite, r.case, made, tool, r.precision, r.target][side].append(r)
    for before, after in kin.values():
        for alike in (("framework", "toolchain"), ("framework",), ("toolchain",), ()):
            for result in reversed(list(after)):
                same = [
                    r for r in before if all(getattr(r, n) == getattr(result, n) for n in alike)
                ]
                if same:
                    before.remove(same[-1])
                    after.remove(result)
                    yield same[-1], result
        yield from ((result, None) for result in before)
        yield from ((None, result) for result in after)


def _of_compiled(old: Result, new: Result, words: str) -> Change | None:
    """The change where one of the two is `compiled`."""
    if old.status is new.status:
        before, after = (counted(r.signature.cpu_ops) or "nothing" for r in (old, new))
        kind = Kind.FIX if signature.no_worse(new, old) else Kind.REGRESSION
        return (
            Change(kind, old, new, f"on the CPU: {after}, from {before}")
            if before != after
            else None
        )
    better = new.status is Status.PASS or old.stage in (Stage.EXPORT, Stage.CONVERT)
    kind = Kind.UNSTABLE if new.unstable else Kind.FIX if better else Kind.REGRESSION
    return Change(kind, old, new, words)


def _change(old: Result | None, new: Result | None, slowdown: float) -> Change | None:
    if new is None:
        return Change(Kind.MISSING, old, None, "the new run has no such test")
    if old is None or (old.verdict is Verdict.UNTESTED and not old.timing):
        tested = old is None or new.verdict is not Verdict.UNTESTED
        return Change(Kind.ADDED, old, new, headline(new)) if tested else None
    # A timed test with no budget is lost, though its outputs were right and it was timed.
    was, now = (
        Status.PASS if r.timing and r.status is Status.LOST else r.status for r in (old, new)
    )
    words = f"was {was}, and now {headline(new)}"
    if now in (Status.LOST, Status.INVALID):
        return Change(Kind.MISSING, old, new, words) if now is not was else None
    if Status.COMPILED in (was, now):
        return _of_compiled(old, new, words)
    if Status.PASS not in (was, now) and not signature.no_worse_than_stored(new, old):
        return Change(Kind.UNSTABLE if new.unstable else Kind.CHANGED, old, new, words)
    if was is not now:
        kind = Kind.FIX if now is Status.PASS else Kind.REGRESSION
        return Change(
            Kind.UNSTABLE if new.unstable and now is not Status.SLOW else kind, old, new, words
        )
    before, after = old.signature.snr_db, new.signature.snr_db
    if now is Status.PASS and not signature.no_worse(new, replace(new, signature=old.signature)):
        words = f"noisier: {after:.1f} dB, from {before:.1f}" if after and before else words
        return Change(Kind.UNSTABLE if new.unstable else Kind.REGRESSION, old, new, words)
    if old.timing and new.timing and old.board != new.board and old.target == new.target:
        words = f"its times are not compared: they are from {old.board} and from {new.board}"
        return Change(Kind.ON_OTHER_BOARDS, old, new, words)
    if old.timing and new.timing:
        before, after = (latency.typical(result.latency_ms or {}) for result in (old, new))
        if after > before * slowdown > 0:
            words = (
                f"{show_duration(after)}, from {show_duration(before)}: {after / before - 1:+.0%}"
            )
            elsewhere = ", on another kind of machine" * (old.timing.machine != new.timing.machine)
            return Change(Kind.SLOWDOWN, old, new, words + elsewhere)
    return None
