"""One run folder from several runs or shards. It is never greener than its parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nngate.config.project import Project
from nngate.errors import Exit, UsageError
from nngate.judge.patch import baseline_patch
from nngate.judge.verdict import exit_code
from nngate.report.folder import RunFolder
from nngate.report.stored import StoredRun, read_run
from nngate.report.summary import Summary
from nngate.results import Result, Status, Verdict

_JOINED = ("hosts", "boards", "toolchains", "frameworks", "converters")


def merge(paths: Sequence[Path], out: Path, project: Project) -> Summary:
    for path in paths:
        if (
            path.resolve().is_relative_to(out.resolve() / "evidence")
            or path.resolve() == out.resolve()
        ):
            raise UsageError(f"{path} would be overwritten: choose another --out")
    runs = [read_run(path) for path in {path.resolve(): path for path in paths}.values()]
    strict = any(run.about.strict for run in runs)
    chosen: dict[tuple[str, str], tuple[Result, StoredRun]] = {}
    for run in runs:
        for result in run.results:
            if _key(result) not in chosen or _gravity(result) >= _gravity(chosen[_key(result)][0]):
                chosen[_key(result)] = result, run

    folder, builds, kept = RunFolder(out), Counter(name for name, _ in chosen), {}
    for (name, toolchain), (result, run) in chosen.items():
        own = replace(result, id=f"{name},{toolchain}") if builds[name] > 1 else result
        kept[name, toolchain] = folder.add_copy(own, run.evidence_of(result))
    results = list(kept.values())
    gaps = [*(f"{r.path}: {r.gap}" for r in runs if r.gap), *_missing_shards(runs)]
    # A shard may be empty by chance.
    idle = [run for run in runs if run.about.shard and not run.about.shard.planned]
    red = [run for run in runs if run.about.exit_code and run not in idle]
    code = exit_code(results, strict)
    if any(run.about.exit_code == Exit.FAILED for run in red):
        code = Exit.FAILED
    elif code is not Exit.FAILED and (gaps or red):
        code = Exit.INCOMPLETE
    faults = [*gaps, *(f"{run.path}: {fault}" for run in red for fault in run.about.faults)]
    remarks = [remark for run in runs for remark in run.about.remarks]
    if repeated := sum(len(run.results) for run in runs) - len(results):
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
    folder.close(summary, finished=not gaps)
    return summary


def _key(result: Result) -> tuple[str, str]:
    """The id of a test does not tell one local build of a toolchain from the next."""
    return result.id, result.toolchain


def _gravity(result: Result) -> tuple[bool, ...]:
    return (
        result.fails_gate(strict=False),
        result.verdict is Verdict.UNTESTED,
        result.fails_gate(strict=True),
        result.status is not Status.PASS,
    )


def _missing_shards(runs: Sequence[StoredRun]) -> Iterator[str]:
    wholes: dict[tuple[str, int, int], dict[int, int]] = defaultdict(dict)
    for shard in filter(None, (run.about.shard for run in runs)):
        wholes[shard.selection, shard.parts, shard.tests][shard.part] = shard.planned
    for (_, parts, tests), present in wholes.items():
        if absent := [f"{n}/{parts}" for n in range(1, parts + 1) if n not in present]:
            other = " (shards of other selections do not stand in)" * (len(wholes) > 1)
            lost = f"{tests - sum(present.values())} of {tests} tests are lost"
            yield f"shard {', '.join(absent[:20])} is missing{other}, so {lost}"


def _union(lists: Sequence[Sequence[object]]) -> list[object]:
    return list({repr(item): item for each in lists for item in each}.values())
