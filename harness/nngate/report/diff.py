"""Compares the results of two runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from nngate.config.tools import options_tag
from nngate.judge import latency, signature
from nngate.report.summary import by_version, headline
from nngate.results import Result, Status, Verdict
from nngate.units import show_duration


class Kind(StrEnum):
    REGRESSION = "regression"
    MISSING = "missing"
    CHANGED = "changed failure"
    SLOWDOWN = "slowdown"
    FIX = "fix"
    UNSTABLE = "unstable"
    ADDED = "added"


@dataclass(frozen=True)
class Change:
    kind: Kind
    old: Result | None
    new: Result | None
    words: str


def changes(old: Sequence[Result], new: Sequence[Result], slowdown: float) -> list[Change]:
    """The changes, most serious first. A time ratio above `slowdown` is a slowdown."""
    found = filter(None, (_change(before, after, slowdown) for before, after in _paired(old, new)))
    return sorted(map(_with_cpus, found), key=lambda change: list(Kind).index(change.kind))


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
    if old.timing and new.timing:
        before, after = (latency.typical(result.latency_ms or {}) for result in (old, new))
        if after > before * slowdown > 0:
            words = (
                f"{show_duration(after)}, from {show_duration(before)}: {after / before - 1:+.0%}"
            )
            elsewhere = ", on another kind of machine" * (old.timing.machine != new.timing.machine)
            return Change(Kind.SLOWDOWN, old, new, words + elsewhere)
    return None
