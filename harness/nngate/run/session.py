"""A run in the controlling process: the planned tests, their results, and the missing ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nngate.cases.planned import Test
from nngate.config import facts
from nngate.config.matrix import Cell, Matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.targets import Target
from nngate.config.tools import Tool
from nngate.envs.fingerprint import fingerprint
from nngate.errors import Exit, Lost, UsageError, shell_word, unknown
from nngate.judge import builds
from nngate.judge.baselines.baseline import Baseline, Key
from nngate.judge.baselines.patch import baseline_patch
from nngate.judge.verdict import exit_code, never_passed
from nngate.report.folder import RunFolder, this_host
from nngate.report.resumed import ResumedFolder
from nngate.report.summary import ONE_SHARD, Summary
from nngate.results import Result
from nngate.run import sim_vs_board
from nngate.run.again import sameness
from nngate.run.verifier import Verifier

if TYPE_CHECKING:
    from nngate.boards.board import Board


class Session:
    def __init__(
        self,
        verifier: Verifier,
        request: Request,
        matrix: Matrix,
        keep: Sequence[Path] = (),
        resume: bool = False,
    ) -> None:
        """Take over the run folder, keeping the files in `keep`, which this run reads.

        With `resume`, its results stay, and count as this run's.
        """
        self._verifier, self._executor, self._request = verifier, verifier.executor, request
        self._resumed = ResumedFolder(request.out) if resume else None
        self._folder = self._resumed or RunFolder(request.out, keep)
        self._resumable = resume
        self._whole = request.shard_numbers[1] == 1
        self._planned: dict[str, Test] = {}
        self._results = {r.id: r for r in self._resumed.earlier} if self._resumed else {}
        self._targets: list[Target] = []
        self._builds: dict[tuple[Tool, str], str] = {}
        self._remarks = [f"left out: {reason}" for reason in matrix.left_out]
        self._remarks += _idle_tolerances(verifier.executor.project)
        self._remarks += ["--measure-only: the times were not judged"] * request.measure_only
        if not self._whole:
            self._remarks.append(ONE_SHARD)

    @property
    def done(self) -> list[str]:
        """The ids of the tests that have a result."""
        return list(self._results)

    def allow_resuming(self) -> None:
        """Record what `--resume` needs. Call it before `plan`."""
        self._resumable = True
        self._folder.note(resumable=True)

    def note_part(self, remarks: Sequence[str]) -> None:
        """Say that the run has only the failures of another, and so may have no pass."""
        self._remarks[:0], self._whole = remarks, False

    def note_override(self, override: tuple[Exit, str]) -> None:
        """Keep a fault that no result holds, so that a resumed run cannot pass without it."""
        self._folder.note(override=override)

    def plan(
        self,
        tests: Iterable[Test],
        left_out: Iterable[str] = (),
        exists: Callable[[Key], bool] | None = None,
    ) -> None:
        """Record the tests that must have a result, and start each toolchain once.

        `exists` tells whether a baseline's entry still has a case.
        """
        self._planned = {test.id: test for test in tests}
        self._remarks += (f"left out: {reason}" for reason in left_out)
        self._folder.note(planned=len(self._planned))
        if self._resumable:
            digests = sameness.digests(self._executor.project, self._planned.values())
            if self._resumed:
                self._refuse(sameness.changed_parts(self._resumed.about.digests, digests))
            self._folder.note(digests=digests)
        for rival in self._verifier.rivals(self._planned.values()):
            self._executor.workers.prepare(rival.toolchain, rival.precision)
        self.start(list(dict.fromkeys(test.cell for test in self._planned.values())), exists)

    def start(self, cells: Sequence[Cell], exists: Callable[[Key], bool] | None = None) -> None:
        """Start each toolchain once, and record what it is. `fuzz` has no plan, and begins here."""
        self._folder.note(
            frameworks=sorted({cell.framework.label for cell in cells}),
            converters=sorted({c.converter.label for c in cells if c.converter}),
            strict=self._request.strict,
        )
        toolchains: dict[object, dict[str, Any]] = {}
        for cell in cells:
            for tool, precision in cell.environments[:-1]:
                self._executor.workers.prepare(tool, precision)
            try:
                label, versions = self._executor.identify(self._on_one_board(cell))
            except Lost:
                continue  # Each of its tests reports the error.
            if cell.toolchain.emulator:
                self._remarks.append(f"{label} ran in an emulator: {versions['emulator']}")
            baseline, remark = self._verifier.baselines.choose(cell, label)
            self._remarks += filter(
                None, [remark, _orphans(baseline, exists) if baseline and exists else ""]
            )
            toolchains[cell.toolchain, cell.precision, cell.target] = {
                "toolchain": label,
                "precision": cell.precision,
                "target": cell.target,
                "options": cell.toolchain.options,
                "versions": {k: v for k, v in versions.items() if k != "converter"},
                "baseline": baseline and baseline.subject.toolchain,
                "fingerprint": self._fingerprint(cell),
                "planned_as": f"{cell.toolchain.label},{cell.precision},{cell.target}",
            }
        self._targets = list(dict.fromkeys(filter(None, (cell.board for cell in cells))))
        found = list(toolchains.values())
        if self._resumed:
            before = self._resumed.about.toolchains
            self._refuse(list(sameness.changed_toolchains(before, found)))
            found = list({each["planned_as"]: each for each in (*found, *before)}.values())
            self._resumed.go_on()
        self._folder.note(toolchains=found, boards=self._described_boards())

    def _refuse(self, changes: Sequence[str]) -> None:
        if changes:
            self._results.clear()
            raise UsageError(
                f"{self._request.out} cannot be resumed, as {'; '.join(dict.fromkeys(changes))}. "
                "Undo that, or start a new run"
            )

    def _on_one_board(self, cell: Cell) -> Cell:
        if not (cell.board and cell.board.members):
            return cell
        from nngate.run.racks import likeness  # The boards' libraries are slow to import.

        return likeness.checked_member(self._executor, cell)

    def _fingerprint(self, cell: Cell) -> str:
        key = cell.toolchain, cell.precision
        if key not in self._builds:
            self._builds[key] = fingerprint(*key)
        return self._builds[key]

    def note(self, shard: object, hosts: Iterable[dict[str, object]], narrowed: str) -> None:
        """Record the run's shard, the other hosts that work on it, and pytest's selection."""
        self._remarks += [f"this is only the part that {narrowed} selects"] * bool(narrowed)
        earlier = self._resumed.about.hosts if self._resumed else []
        every = {str(host): host for host in (*earlier, this_host(), *hosts)}
        self._folder.note(shard=shard, hosts=list(every.values()))

    def _boards(self) -> Iterator[tuple[Target, "Board"]]:
        each = (member for target in self._targets for member in target.members or [target])
        return ((target, self._executor.boards.named(target)) for target in each)

    def _described_boards(self) -> list[dict[str, object]]:
        found = []
        for target, board in self._boards():
            if target.table.kind == "emulated":
                self._remarks.append(f"{target.name} is an emulator, and no hardware")
            about: dict[str, object] = {"name": target.name, "kind": target.table.kind}
            with suppress(Lost):  # A run does not wait for a member that it does not have.
                about |= asdict(board.survey()) if board.lease or not target.pool else {}
            more = {"pool": target.pool, "place": board.place}
            found.append(about | {key: value for key, value in more.items() if value})
        return found

    def record(self, result: Result) -> None:
        """Record a test's first result only, so that a rerun cannot turn a failure into a pass."""
        if not self._planned:  # A search may go on for hours, so its results wait on the disk.
            self._folder.add(result)
        elif result.id not in self._results:
            if self._targets and (test := self._planned.get(result.id)):
                sim_vs_board.move(self._executor.scratch.shared, self._folder.outputs, test)
            self._results[result.id] = self._folder.add(result)

    def record_lost(self, test: Test, why: str) -> None:
        if test.id not in self._results:
            self.record(self._verifier.untested(test, why))

    def finish(
        self, *, stopped: str = "", override: tuple[Exit, str] | None = None, hint: str = ""
    ) -> Summary:
        """Close the run. `stopped` is why it ended early, `override` a fault outside the tests.

        `hint` is why a planned test may have no result.
        """
        if not stopped:
            for test in self._planned.values():
                self.record_lost(test, f"it was planned, and gave no result{hint}")
        results = list(self._results.values()) if self._planned else self._folder.written()
        if results and not self._planned:
            self._folder.note(planned=len(results))
        # Whether a toolchain passes anything is for the merged report to say.
        whole = self._whole
        override = override or (self._resumed.about.override if self._resumed else None)
        code = exit_code(results, self._request.strict, whole)
        explained = any(result.fails_gate(self._request.strict) for result in results)
        faults = [
            f"nothing passed with {group}"
            for group in never_passed(results)
            if whole and not explained
        ]
        replaced = [
            f"the files of {tool.label} changed during the run, so no build ran all of it"
            for (tool, precision), before in self._builds.items()
            if fingerprint(tool, precision) != before
        ]
        if changes := [*builds.changed_during(results)] or replaced:
            faults += dict.fromkeys(changes)
            code = code or Exit.INCOMPLETE
        if stopped:
            faults.append(f"the run did not finish: {stopped}")
            if self._resumable and results:
                folder = shell_word(str(self._request.out))
                self._remarks.append(f"`nngate run --resume {folder}` finishes it")
            code = Exit.FAILED if code is Exit.FAILED else Exit.INCOMPLETE
        if wrong := [board.why_out_of_use for _, board in self._boards() if board.is_misconfigured]:
            faults += (f"a settings error: {why}" for why in wrong)
            code = Exit.FAILED if code is Exit.FAILED else Exit.USAGE
        if override:
            code = override[0]
            faults += filter(None, [override[1]])
        elif code is Exit.NOTHING_SELECTED:
            faults.append("nothing was selected")
        retired = (b.why_out_of_use for t, b in self._boards() if t.pool and not b.is_misconfigured)
        remarks = tuple(dict.fromkeys(filter(None, (*retired, *self._remarks))))
        pairs = sim_vs_board.pairs(self._folder.outputs, self._planned, self._results)
        patch = b"" if stopped else baseline_patch(self._executor.project, results)
        strict, out = self._request.strict, self._request.out
        summary = Summary(results, code, strict, tuple(faults), remarks, out, pairs, patch)
        return self._folder.close(summary, finished=not stopped)


def _orphans(baseline: Baseline, exists: Callable[[Key], bool]) -> str:
    cases = list(dict.fromkeys(key.case for key in baseline.entries if not exists(key)))
    names = ", ".join(cases[:5]) + ", …" * (len(cases) > 5)
    return f"{baseline.path.name} lists {len(cases)} cases that do not exist: {names}" * bool(cases)


def _idle_tolerances(project: Project) -> Iterator[str]:
    """A remark for each tolerance with an unknown name, which would silently not apply."""
    for number, tolerance in enumerate(project.settings.tolerance, start=1):
        toolchains = {*facts.toolchain_names(), *project.settings.toolchains}
        for key, known in (("toolchain", toolchains), ("precision", facts.PRECISIONS)):
            for name in (name for name in getattr(tolerance, key) if name.lower() not in known):
                yield f"tolerance[{number}] does not apply: {unknown(key, name, known)}"
