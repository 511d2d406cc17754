"""Merges runs or shards into one run folder. Its verdict is never better than theirs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from nngate.config.project import Project
from nngate.errors import Exit, UsageError
from nngate.judge import builds
from nngate.judge.baselines.patch import baseline_patch
from nngate.judge.verdict import exit_code, never_passed
from nngate.report.earlier_run import withdraw
from nngate.report.folder import RunFolder
from nngate.report.stored import Shard, StoredRun, read_run
from nngate.report.summary import ONE_SHARD, Summary
from nngate.results import Result, Status, Verdict

_JOINED = ("hosts", "boards", "toolchains", "frameworks", "converters")


def merge(paths: Sequence[Path], out: Path, project: Project) -> Summary:
    for path in paths:
        if (
            path.resolve().is_relative_to(out.resolve() / "evidence")
            or path.resolve() == out.resolve()
        ):
            raise UsageError(f"{path} would be overwritten: choose another --out")
    withdraw(out)
    runs = [read_run(path) for path in {path.resolve(): path for path in paths}.values()]
    strict = any(run.about.strict for run in runs)
    chosen: dict[tuple[str, str], tuple[Result, StoredRun]] = {}
    for run in (run for run in runs if not run.about.withdrawn):
        for result in run.results:
            if _key(result) not in chosen or _gravity(result) >= _gravity(chosen[_key(result)][0]):
                chosen[_key(result)] = result, run

    folder, counts, kept = RunFolder(out), Counter(name for name, _ in chosen), {}
    for (name, toolchain), (result, run) in chosen.items():
        own = replace(result, id=f"{name},{toolchain}") if counts[name] > 1 else result
        kept[name, toolchain] = folder.add_copy(own, run.evidence_of(result))
    results = list(kept.values())
    gaps = [*(f"{r.path}: {r.gap}" for r in runs if r.gap), *_missing_shards(runs)]
    # A shard may be empty by chance.
    idle = [run for run in runs if run.about.shard and not run.about.shard.planned]
    red = [
        run
        for run in runs
        if run.about.exit_code and run not in idle and not _failed_for_known_failures(run)
    ]
    code = exit_code(results, strict)
    if any(run.about.exit_code == Exit.FAILED for run in red):
        code = Exit.FAILED
    elif code is not Exit.FAILED and (gaps or red):
        code = Exit.INCOMPLETE
    faults = [*gaps, *(f"{run.path}: {fault}" for run in red for fault in run.about.faults)]
    if not any(result.fails_gate(strict) for result in results) and not faults:
        faults += (f"nothing passed with {group}" for group in never_passed(results))
    remarks = [remark for run in runs for remark in run.about.remarks if remark != ONE_SHARD]
    if repeated := sum(len(run.results) for run in runs if not run.about.withdrawn) - len(results):
        remarks.append(f"{repeated} tests are in more than one run, and the worse result stands")
    folder.note(
        merged=[str(run.path) for run in runs],
        strict=strict,
        **{name: _union([getattr(run.about, name) for run in runs]) for name in _JOINED},
    )
    pairs = {
        _key(pair.board): replace(pair, sim=kept[_key(pair.sim)], board=kept[_key(pair.board)])
        for run in runs
        for pair in run.pairs()
    }
    summary = Summary(
        results,
        code,
        strict,
        tuple(faults),
        tuple(dict.fromkeys(remarks)),
        out,
        list(pairs.values()),
        b"" if gaps else baseline_patch(project, results),
    )
    return folder.close(summary, finished=not gaps)


def _failed_for_known_failures(run: StoredRun) -> bool:
    """Whether an older nngate failed this shard only because it held just known failures."""
    faults = run.about.faults
    unlucky = faults and all(fault.startswith("nothing passed with") for fault in faults)
    return bool(run.about.shard and unlucky)


def _key(result: Result) -> tuple[str, str]:
    """The id and the toolchain, as the id alone does not tell local builds apart."""
    return result.id, result.toolchain


def _gravity(result: Result) -> tuple[bool, ...]:
    return (
        result.fails_gate(strict=False),
        result.verdict is Verdict.UNTESTED,
        result.fails_gate(strict=True),
        not result.status.is_success,
        result.status is not Status.PASS,
        result.status is Status.CRASH,
    )


def _missing_shards(runs: Sequence[StoredRun]) -> Iterator[str]:
    wholes: dict[tuple[str, int, int], list[tuple[Shard, StoredRun]]] = defaultdict(list)
    for run in runs:
        if shard := run.about.shard:
            wholes[shard.selection, shard.parts, shard.tests].append((shard, run))
    for (_, parts, tests), members in wholes.items():
        faults: dict[str, None] = {}
        for _, run in members:
            others = {other: _other_build(run, other) for _, other in members}
            present = {shard.part: shard.planned for shard, other in members if not others[other]}
            if absent := [f"{n}/{parts}" for n in range(1, parts + 1) if n not in present]:
                why = " (shards of other selections do not stand in)" * (len(wholes) > 1)
                if build := next(filter(None, others.values()), ""):
                    why = f" for the build of {run.path} ({build})"
                lost = f"{tests - sum(present.values())} of {tests} tests are lost"
                faults[f"shard {', '.join(absent[:20])} is missing{why}, so {lost}"] = None
        yield from faults


def _other_build(run: StoredRun, other: StoredRun) -> str:
    """How a toolchain that is in both runs differs. Empty if none does."""
    ours, theirs = _builds(run), _builds(other)
    for key in ours.keys() & theirs.keys():
        if ours[key][0] != theirs[key][0]:
            return f"{other.path} has {key[0]} with {theirs[key][0]}"
        # The runs of earlier releases have no fingerprint.
        if len({ours[key][1], theirs[key][1]} - {None}) > 1:
            return f"{other.path} has other commands or files for {key[0]}"
    return ""


@cache
def _builds(run: StoredRun) -> dict[tuple[str, ...], tuple[str, str | None]]:
    """The versions and the fingerprint of each toolchain, as it was planned."""
    found = {}
    for key, result in builds.by_toolchain(run.results).items():
        tool = (result[0].toolchain, result[0].precision, result[0].target)
        prints = [
            each.get("fingerprint")
            for each in run.about.toolchains
            if tuple(map(each.get, ("toolchain", "precision", "target"))) == tool
        ]
        found[key] = builds.versions_of(result[0]), next(iter(prints), None)
    return found


def _union(lists: Sequence[Sequence[object]]) -> list[object]:
    return list({repr(item): item for each in lists for item in each}.values())
