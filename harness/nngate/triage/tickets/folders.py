"""The folder that `triage` writes: an index, and a folder with a ticket for each cause."""

import io
import os
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nngate import __version__
from nngate.cache import content_digest, digest, slug
from nngate.cases.load import is_built_in
from nngate.config.project import Project
from nngate.errors import UsageError, escaped, one_line, shell_word
from nngate.files import entries, write_atomically
from nngate.report import causes, templates
from nngate.report.earlier_run import try_lock
from nngate.report.stored import RESULTS, StoredRun
from nngate.report.summary import findings, subject
from nngate.results import Result, Verdict
from nngate.triage import bundle
from nngate.triage.tickets import grouping, values
from nngate.triage.tickets.state import (
    STATE,
    Group,
    State,
    read_failures,
    read_state,
    write_failures,
)

TICKET, INDEX, _EVIDENCE = "ticket.md", "index.md", "evidence"
_TEMPLATES = Path(__file__).parent
_OTHERS = "other-cases.zip"
_TESTS_SHOWN, _CASES_PACKED = 25, 100
_LARGEST_PACKED = 256 << 10  # Bytes.


@contextmanager
def opened(
    out: Path, run: StoredRun, project: Project, known: bool, random_weights: bool
) -> Iterator["Folders | None"]:
    """Take over `out`, and go on with the triage that is there. None if no failure needs one."""
    mark = digest(content_digest(run.path / RESULTS), known, random_weights)
    chosen = [] if (out / STATE).exists() else grouping.chosen(run, project, known)
    if not chosen and not (out / STATE).exists():
        yield None
        return
    try:
        out.mkdir(parents=True, exist_ok=True)
        held = os.open(out, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"{out}: cannot hold the tickets: {error.strerror}") from error
    try:
        if not try_lock(held):
            raise UsageError(f"{out}: another process is writing there; choose another --out")
        if chosen:
            if others := [path for path in entries(out) if path.name != "failures.jsonl"]:
                raise UsageError(f"{others[0]} is not from a triage: choose an empty --out")
            groups, remarks = grouping.groups(run, chosen), grouping.left_out(run, chosen)
            write_failures(out, chosen)
            State(run=escaped(str(run.path)), digest=mark, groups=groups, remarks=remarks).save(out)
        state = read_state(out)
        if state.digest != mark:
            raise UsageError(
                f"{out} holds the triage of another run, or one with other options than --known "
                "and --random-weights have now: remove it, or choose another --out"
            )
        yield Folders(out, run, state)
    finally:
        os.close(held)


class Folders:
    def __init__(self, out: Path, run: StoredRun, state: State) -> None:
        self._out, self._run, self.state = out, run, state
        self.results = read_failures(out, state)

    def path(self, cause: Group) -> Path:
        return self._out / cause.folder

    def update(self, group: Group, files: Mapping[str, bytes] | None = None) -> None:
        """Record what is known of the group now, with the files of its reduction."""
        if group.same_as:
            self._remove(group)
        elif files or group.done:
            self._place(group)
            if files:
                shutil.rmtree(self.path(group) / _EVIDENCE, ignore_errors=True)
                bundle.save(self.path(group), files)
        self.state.save(self._out)
        cause = self.state.groups[(group.same_as or group.number) - 1]
        if cause.folder:
            self._write_ticket(cause)

    def finish(self) -> list[list[str]]:
        """Give every cause its ticket, reduced or not. Returns the rows of the index."""
        for cause in self.state.causes:
            self._place(cause)
        self.state.save(self._out)
        rows = []
        for cause in self.state.causes:
            self._write_ticket(cause)
            members, first_bad = self._members(cause), cause.releases and cause.releases.first_bad
            nodes = str(cause.reduced.nodes) if cause.reduced else "not reduced"
            about = (self._title(cause), subject(members[0]), str(len(members)), nodes)
            rows.append([cause.folder, *about, first_bad or ""])
        private = [cause.folder for cause in self.private]
        index = templates.render(
            _TEMPLATES, "index.md.jinja", state=self.state, rows=rows, private=private
        )
        write_atomically(self._out / INDEX, index.encode())
        return rows

    @property
    def private(self) -> list[Group]:
        """The causes whose files come from a user's own model."""
        return [cause for cause in self.state.causes if not is_built_in(self._shown(cause).case)]

    def _members(self, cause: Group) -> list[Result]:
        return [self.results[name] for name in self.state.members(cause)]

    def _shown(self, cause: Group) -> Result:
        return self.results[cause.reduced.of if cause.reduced else cause.members[0]]

    def _title(self, cause: Group) -> str:
        if cause.reduced:
            return f"{causes.listed(cause.reduced.ops)}: {cause.reduced.symptom}"
        return causes.title(self._members(cause))

    def _place(self, cause: Group) -> None:
        """Make the cause's folder, or rename it after what the cause has turned out to be."""
        what = slug(self._title(cause).partition(":")[0])[:50]
        number = str(cause.number).zfill(max(2, len(str(len(self.state.groups)))))
        place = self._out / f"{number}-{self._shown(cause).status}-{what}".rstrip("-")
        for earlier in self._out.glob(f"{number}-*"):
            if not place.exists():
                earlier.rename(place)
        place.mkdir(exist_ok=True)
        cause.folder = place.name

    def _remove(self, group: Group) -> None:
        """Remove what was written for a group that now shares a ticket. A user's files stay."""
        if group.folder:
            bundle.save(self.path(group), {})
            shutil.rmtree(self.path(group) / _EVIDENCE, ignore_errors=True)
            for name in (TICKET, _OTHERS):
                (self.path(group) / name).unlink(missing_ok=True)
            with suppress(OSError):
                self.path(group).rmdir()
        group.folder = ""

    def _write_ticket(self, cause: Group) -> None:
        place, shown, members = self.path(cause), self._shown(cause), self._members(cause)
        evidence = self._run.evidence_of(shown)
        if evidence and not cause.reduced and not (place / _EVIDENCE).exists():
            skipped = shutil.ignore_patterns("nngate-result.json")
            shutil.copytree(evidence, place / _EVIDENCE, symlinks=True, ignore=skipped)
        data = place if cause.reduced else place / _EVIDENCE
        reduced = {g.reduced.of for g in self.state.groups if g.reduced}
        text = templates.render(
            _TEMPLATES,
            "ticket.md.jinja",
            cause=cause,
            title=self._title(cause),
            shown=shown,
            private=not is_built_in(shown.case),
            said=[one_line(line, 2000) for line in findings(shown)],
            repro=escaped(shown.repro),
            values=values.rows(data / "expected.npz", data / bundle.ACTUAL),
            files=sorted(path.name for path in data.glob("*")),
            others=_OTHERS * self._pack_others(cause),
            backtrace=_frames(evidence),
            hosts=self._run.about.hosts,
            boards=[
                b for b in self._run.about.boards if b.get("name") in (shown.board, shown.target)
            ],
            members=members,
            listed=[(result, result.id in reduced) for result in members[:_TESTS_SHOWN]],
            verdicts=Counter(result.verdict for result in members),
            flaky=any(result.verdict is Verdict.FLAKY for result in members),
            nngate=__version__,
        )
        write_atomically(place / TICKET, text.encode(), durable=False)

    def _pack_others(self, cause: Group) -> bool:
        """Pack the evidence of the cause's other cases, if they are small, and none of a user's."""
        shown, packed = self._shown(cause).case, io.BytesIO()
        cases = {r.case: r for r in reversed(self._members(cause)) if r.case != shown}
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for case in sorted(filter(is_built_in, cases))[:_CASES_PACKED]:
                evidence = self._run.evidence_of(cases[case])
                files = (
                    [f for name in ("model*", "*.npz") for f in evidence.glob(name)]
                    if evidence
                    else []
                )
                if sum(file.stat().st_size for file in files) <= _LARGEST_PACKED:
                    for file in files:
                        archive.write(file, f"{slug(case)}/{file.name}")
        if archive.namelist():
            write_atomically(self.path(cause) / _OTHERS, packed.getvalue(), durable=False)
        return bool(archive.namelist())

    def how_to_accept(self) -> str:
        first = shell_word(str(self.path(self.state.causes[0])))
        return f"once a cause is understood: nngate accept {first} --reason TEXT"


def _frames(evidence: Path | None) -> Sequence[str]:
    file = evidence / "backtrace.txt" if evidence else None
    lines = file.read_text("utf-8", "replace").splitlines() if file and file.is_file() else []
    return [one_line(line, 200) for line in lines if line.startswith("#")][:12]
