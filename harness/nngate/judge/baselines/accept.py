"""Turns a finished run's results into baselines."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nngate.cases.case import GeneratedCase
from nngate.config import timing
from nngate.config.globs import matches
from nngate.config.project import Project
from nngate.config.targets import SIM
from nngate.errors import UsageError, is_full_disk, one_line
from nngate.judge.baselines import baseline_file, store
from nngate.judge.baselines.baseline import Baseline, Entry, Key, Subject
from nngate.judge.baselines.causes import cause_case, has_cause
from nngate.results import Result, Signature, Stage, Status, Verdict

_NEVER_LISTED = (Status.SLOW, Status.INVALID)
UNEXPLAINED = "not explained yet"


def is_explained(entry: Entry) -> bool:
    return entry.reason not in ("", UNEXPLAINED)


@dataclass(frozen=True)
class Update:
    baseline: Baseline
    counts: Counter[str]
    tied: Counter[str]  # How many results are on a line for one kind of CPU, by that kind.

    @property
    def taken(self) -> int:
        return sum(self.counts[what] for what in ("added", "changed", "unchanged"))


def updates(
    project: Project,
    results: Sequence[Result],
    reason: str,
    unstable: Sequence[str],
    this_cpu: bool = False,
    seen: Mapping[str, str] | None = None,
) -> list[Update]:
    """The updated baselines. None is written here, so that a refusal changes nothing.

    With `this_cpu`, a result that differs from its plain line gets a line for its kind of CPU.
    `seen` is what `triage` saw, by the id of each result. With it, `reason` also replaces that of
    a known failure and, if it is empty, a failure that has no reason gets what was seen.
    """
    reason = one_line(reason, limit=2000)
    if unstable and not reason:
        raise UsageError("--unstable needs --reason")
    for glob in unstable:
        if not any(_named(result, [glob]) for result in results):
            raise UsageError(f"--unstable {glob} matches no tested case of this run")
    groups: dict[str, list[Result]] = defaultdict(list)
    # A timed test shares its entry with the untimed one, which takes priority.
    for result in sorted(_by_cause(results), key=lambda result: result.suite != timing.SUITE):
        groups[baseline_file.file_name(subject_of(result))].append(result)
    stored = store.BaselineStore(project)
    return [
        _update(project, stored, group, reason, unstable, this_cpu, seen)
        for group in groups.values()
    ]


def _by_cause(results: Sequence[Result]) -> Iterator[Result]:
    """Of generated graphs, only the causes that `fuzz` found are listed, and each once."""
    seen = set()
    for result in results:
        if not GeneratedCase.among([result.case]):
            yield result
            continue
        key = (baseline_file.file_name(subject_of(result)), result.framework, result.definition)
        if result.verdict is Verdict.NEW and has_cause(result) and key not in seen:
            seen.add(key)
            case, brief = cause_case(result.definition), Signature(result.signature.cause)
            yield replace(result, case=case, opset=None, signature=brief)


def subject_of(result: Result) -> Subject:
    return Subject(result.toolchain, result.precision, result.target, result.changed_options)


def _can_be_listed(result: Result) -> bool:
    if result.stage is Stage.EXPORT:  # It says nothing about the toolchain, and is marked so.
        return bool(result.definition)
    sure = result.verdict not in (Verdict.FLAKY, Verdict.UNTESTED)
    return sure and result.status not in _NEVER_LISTED


def _named(result: Result, globs: Sequence[str]) -> bool:
    named = any(matches(result.case, glob) for glob in globs)
    return named and result.status not in (Status.LOST, Status.INVALID)


def _update(
    project: Project,
    stored: store.BaselineStore,
    results: list[Result],
    reason: str,
    unstable: Sequence[str],
    this_cpu: bool,
    seen: Mapping[str, str] | None,
) -> Update:
    subject = subject_of(results[0])
    start = _starting_point(project, stored, subject, results[0].baseline)
    entries = dict(start.entries)
    counts: Counter[str] = Counter()
    tied: Counter[str] = Counter()
    broken = []
    for result in results:
        key = start.as_listed(Key.of(result))
        old = start.entry(key, result.definition)
        if _named(result, unstable):
            new = Entry(result.definition, None, reason=reason)
        elif not _can_be_listed(result):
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
            elif not result.status.is_success or result.verdict is Verdict.REGRESSION:
                new = replace(new, reason="" if unstable else reason)
                if {Status.PASS, Status.COMPILED} & {result.listed, old and old.status}:
                    broken.append(result.case)
            if seen and new.status and not new.status.is_success:
                kept = new.reason if is_explained(new) else one_line(seen[result.id], limit=2000)
                new = replace(new, reason=reason or kept)
        line, new = _line_for(start, key, new, _is_tied(result, this_cpu))
        before = entries.pop(key, None) or entries.get(line)
        counts[
            "added" if not before or before.seen_in else "unchanged" if new == before else "changed"
        ] += 1
        if line.cpu:
            tied[line.cpu] += 1
        entries[line] = new
    if broken and (unstable or not reason):
        more = f" and {len(broken) - 1} more" if len(broken) > 1 else ""
        raise UsageError(
            f"{broken[0]}{more} passed before, and {subject.toolchain} does worse: "
            "accepting that needs --reason" + ", in a command without --unstable" * bool(unstable)
        )
    counts.update(
        f"carried over from {entry.seen_in}" for entry in entries.values() if entry.seen_in
    )
    return Update(replace(start, entries=entries), counts, tied)


def _is_tied(result: Result, this_cpu: bool) -> bool:
    """Whether the result speaks only for its own kind of CPU."""
    # On a plain line, what failed under --emulator would be excused on the real CPU too.
    tied = this_cpu or (result.target == SIM and "emulator" in result.versions)
    if tied and result.cpu is None:
        raise UsageError(
            f"the run does not say which kind of CPU ran {result.toolchain} on {result.target}, "
            "so its results cannot be tied to one"
        )
    return tied


def _line_for(start: Baseline, key: Key, new: Entry, tied: bool) -> tuple[Key, Entry]:
    """The line that records `new`: the one for the key's kind of CPU, or the plain one."""
    plain_key = key.on(None)
    own = start.entries.get(key) if key.cpu else None
    if own is None and not tied:
        return plain_key, new
    if own and replace(own, seen_in="") == new:
        return key, new
    plain = start.entry(plain_key, new.definition)
    if plain is None:
        # A bare pass excuses nothing on another CPU, and nine lines in ten would be there twice.
        bare = own is None and new == Entry(new.definition, Status.PASS, reason=new.reason)
        return plain_key if bare else key, new
    if new.status is None or plain.status is None:
        alike = (plain.status, plain.reason) == (new.status, new.reason)
    else:
        only_worded = own is None and plain.lacks_words(new)
        alike = plain.covers(new) and (only_worded or new.covers(plain))
    return (plain_key, replace(plain, seen_in="")) if alike else (key, new)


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
