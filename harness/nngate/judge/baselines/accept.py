"""Turns a finished run's results into baselines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nngate.config import timing
from nngate.config.globs import matches
from nngate.config.project import Project
from nngate.errors import UsageError, is_full_disk, one_line
from nngate.judge.baselines import baseline_file, store
from nngate.judge.baselines.baseline import Baseline, Entry, Key, Subject
from nngate.results import Result, Status, Verdict

_NEVER_LISTED = (Status.SLOW, Status.INVALID)


@dataclass(frozen=True)
class Update:
    baseline: Baseline
    counts: Counter[str]

    @property
    def taken(self) -> int:
        return sum(self.counts[what] for what in ("added", "changed", "unchanged"))


def updates(
    project: Project, results: Sequence[Result], reason: str, unstable: Sequence[str]
) -> list[Update]:
    """The updated baselines. None is written here, so that a refusal changes nothing."""
    reason = one_line(reason, limit=2000)
    if unstable and not reason:
        raise UsageError("--unstable needs --reason")
    for glob in unstable:
        if not any(_named(result, [glob]) for result in results):
            raise UsageError(f"--unstable {glob} matches no tested case of this run")
    groups: dict[str, list[Result]] = defaultdict(list)
    # A timed test shares its entry with the untimed one, which takes priority.
    for result in sorted(results, key=lambda result: result.suite != timing.SUITE):
        groups[baseline_file.file_name(_subject(result))].append(result)
    stored = store.BaselineStore(project)
    return [_update(project, stored, group, reason, unstable) for group in groups.values()]


def _subject(result: Result) -> Subject:
    return Subject(result.toolchain, result.precision, result.target, result.changed_options)


def _named(result: Result, globs: Sequence[str]) -> bool:
    named = any(matches(result.case, glob) for glob in globs)
    return named and result.status not in (Status.LOST, Status.INVALID)


def _update(
    project: Project,
    stored: store.BaselineStore,
    results: list[Result],
    reason: str,
    unstable: Sequence[str],
) -> Update:
    subject = _subject(results[0])
    start = _starting_point(project, stored, subject, results[0].baseline)
    entries = dict(start.entries)
    counts: Counter[str] = Counter()
    broken = []
    for result in results:
        key = start.as_listed(Key.of(result))
        old = start.entry(key, result.definition)
        if _named(result, unstable):
            new = Entry(result.definition, None, reason=reason)
        elif result.verdict in (Verdict.FLAKY, Verdict.UNTESTED) or result.status in _NEVER_LISTED:
            why = result.status if result.status in _NEVER_LISTED else result.verdict
            counts[f"{why} and not taken"] += 1
            continue
        elif is_full_disk(result.detail):  # Earlier releases took that for an error.
            counts["failed on a full disk, and not taken"] += 1
            continue
        else:
            new = Entry(result.definition, result.status, result.stage, result.signature)
            # Accepting each small drift would let a mismatch grow, a tenth at a time.
            if old and old.covers(new) and old.lacks_words(new):
                new = replace(new, reason=old.reason)
            elif old and old.covers(new) and (old.status is None or new.covers(old)):
                new = replace(old, seen_in="")
            elif result.status is not Status.PASS or result.verdict is Verdict.REGRESSION:
                new = replace(new, reason="" if unstable else reason)
                if Status.PASS in (result.listed, old and old.status):
                    broken.append(result.case)
        before = entries.get(key)
        counts[
            "added" if not before or before.seen_in else "unchanged" if new == before else "changed"
        ] += 1
        entries[key] = new
    if broken and (unstable or not reason):
        more = f" and {len(broken) - 1} more" if len(broken) > 1 else ""
        raise UsageError(
            f"{broken[0]}{more} passed before, and {subject.toolchain} does worse: "
            "accepting that needs --reason" + ", in a command without --unstable" * bool(unstable)
        )
    counts.update(
        f"carried over from {entry.seen_in}" for entry in entries.values() if entry.seen_in
    )
    return Update(replace(start, entries=entries), counts)


def _starting_point(
    project: Project, stored: store.BaselineStore, subject: Subject, judged_by: str | None
) -> Baseline:
    """The baseline to update: the exact one, or else a copy of the one that judged the run."""
    own = store.folder(project.root)
    path = own / baseline_file.file_name(subject)
    if exact := stored.exact(subject):
        return exact if exact.path.parent == own else replace(exact, path=path)
    if path.exists():
        raise UsageError(f"{path} is the baseline of something else: rename it")
    other = (
        stored.exact(replace(subject, toolchain=judged_by))
        if judged_by
        else stored.nearest(subject)
    )
    if other is None:
        return Baseline(subject, {}, path)
    source = other.subject.toolchain
    entries = {k: replace(e, seen_in=e.seen_in or source) for k, e in other.entries.items()}
    return Baseline(subject, entries, path, other.comments)
