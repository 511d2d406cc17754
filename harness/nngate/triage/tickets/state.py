"""triage.json: what is known of each group of failures so far, so that the work can go on later."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nngate.config.schema import complaint
from nngate.errors import UsageError
from nngate.files import check_format, read_text, write_atomically
from nngate.report.stored import numbered_lines
from nngate.results import Result

FORMAT = 1
STATE, FAILURES = "triage.json", "failures.jsonl"


class Reduced(BaseModel):
    """The smallest model that fails as one member of a group does."""

    of: str  # That member's id.
    ops: list[str]
    nodes: int
    model: str
    outputs: list[str]
    failure: str
    symptom: str
    report: str  # What `reduce` would write in report.md, below its title.
    random_weights: bool


class Releases(BaseModel):
    """What the search for the first bad release found."""

    last_good: str | None = None
    first_bad: str | None = None
    words: str


class Group(BaseModel):
    """Failures with one signature. Groups that reduce to the same operators are one cause."""

    number: int  # From 1, the gravest first.
    members: list[str]  # The ids of the results, the smallest first.
    kind: str  # A digest of the toolchain and the failure, without the operators.
    done: bool = False
    reduced: Reduced | None = None
    why_not: str = ""  # Why it is not reduced, or only in part.
    same_as: int | None = None  # The group whose ticket it shares.
    releases: Releases | None = None
    folder: str = ""


class State(BaseModel):
    format: int = FORMAT
    run: str
    digest: str  # Of the run's results, and of the options that shape the tickets.
    groups: list[Group]
    remarks: list[str] = []

    @property
    def causes(self) -> list[Group]:
        return [group for group in self.groups if group.same_as is None]

    def members(self, cause: Group) -> list[str]:
        own = (group for group in self.groups if cause.number in (group.number, group.same_as))
        return [name for group in own for name in group.members]

    def save(self, out: Path) -> None:
        write_atomically(out / STATE, f"{self.model_dump_json(indent=1)}\n".encode())


def read_state(out: Path) -> State:
    try:
        stored = json.loads(read_text(out / STATE))
        check_format(out / STATE, isinstance(stored, dict) and stored.get("format"), FORMAT)
        state = State.model_validate(stored)
    except ValidationError as error:
        raise UsageError(f"{out / STATE}: {complaint(error)}") from error
    except ValueError as error:
        raise UsageError(f"{out / STATE}: not valid JSON: {error}") from error
    for name in (g.folder for g in state.groups if "/" in g.folder or g.folder.startswith(".")):
        raise UsageError(f"{out / STATE}: {name!r} is not the name of a cause's folder")
    return state


def write_failures(out: Path, results: Sequence[Result]) -> None:
    """Keep the results for `accept`, as the next run will replace those in the run folder."""
    write_atomically(out / FAILURES, "".join(f"{r.to_json()}\n" for r in results).encode())


def read_failures(out: Path, state: State) -> dict[str, Result]:
    try:
        results = [Result.from_json(line) for _, line in numbered_lines(out / FAILURES)]
    except ValidationError as error:
        raise UsageError(f"{out / FAILURES}: {complaint(error)}") from error
    found = {result.id: result for result in results}
    for name in (name for group in state.groups for name in group.members if name not in found):
        raise UsageError(f"{out / FAILURES}: it lacks {name}: run `nngate triage` again")
    return found
