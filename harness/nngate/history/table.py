"""Reads many run folders into arrays, with a row for each test and a column for each run."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, NotRequired, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from nngate import results
from nngate.config.schema import complaint
from nngate.config.tools import options_tag
from nngate.errors import UsageError, escaped
from nngate.files import check_format
from nngate.judge.latency import typical
from nngate.report.stored import RESULTS, About, about_idle, numbered_lines
from nngate.report.summary import by_version
from nngate.results import CONVERT, Status, Verdict

ABSENT = -1
LATENCY, SNR = "latency_ms", "snr_db"
# Limits and controls say nothing of the toolchain, and a conversion is timed only once.
_NO_TRENDS = {"wrong_values", "limit_steps", "limit_snr_db", "control_snr_db", CONVERT}
_WITH_FIGURES = (Status.PASS, Status.COMPILED, Status.SLOW)
_K = TypeVar("_K", bound=Hashable)


class _Timing(TypedDict):
    machine: NotRequired[str]


class _Signature(TypedDict):
    snr_db: NotRequired[float | None]


class _Line(TypedDict):
    """The fields of a result that a history needs. A whole Result takes three times as long."""

    format: NotRequired[int]
    suite: str
    case: str
    status: Status
    verdict: Verdict
    detail: NotRequired[str]
    framework: str
    toolchain: str
    opset: int | None
    batch: int | None
    precision: str
    target: str
    changed_options: dict[str, Any]
    versions: NotRequired[dict[str, str]]
    definition: NotRequired[str]
    signature: NotRequired[_Signature]
    metrics: NotRequired[dict[str, float | None]]
    latency_ms: NotRequired[dict[str, float] | None]
    timing: NotRequired[_Timing | None]
    board: NotRequired[str | None]


class TestKey(NamedTuple):
    """A test across releases. The newest release in a run goes by its name alone."""

    case: str
    suite: str
    framework: str
    opset: int | None
    batch: int | None
    toolchain: str
    options: str
    precision: str
    target: str

    @property
    def setting(self) -> str:
        parts = (
            self.suite == "latency" and "timed",
            self.opset and f"opset {self.opset}",
            self.batch not in (None, 1) and f"batch {self.batch}",
            f"{self.framework} → {self.toolchain}",
        )
        return " ".join(x for x in (*parts, self.options, self.precision, self.target) if x)


class Build(NamedTuple):
    toolchain: str
    framework: str
    versions: tuple[tuple[str, str], ...]
    fingerprint: str


class Series(NamedTuple):
    """One figure of one test. Times from different machines are different series."""

    test: int
    metric: str
    machine: str


class Numbering(dict[_K, int], Generic[_K]):
    """Gives each new key the next number."""

    def __missing__(self, key: _K) -> int:
        return self.setdefault(key, len(self))


@dataclass(frozen=True)
class Run:
    path: Path
    about: About

    @property
    def name(self) -> str:
        return escaped(str(self.path))


@dataclass(frozen=True)
class Table:
    runs: list[Run]
    tests: list[TestKey]
    results: NDArray[np.int32]  # Places in `kinds`, or ABSENT.
    kinds: list[tuple[Status, Verdict]]
    made_by: NDArray[np.int32]  # Places in `builds`.
    builds: list[Build]
    definitions: NDArray[np.int32]  # Equal numbers stand for equal definitions.
    details: dict[tuple[int, int], str]  # By test and run, where the status differs from the last.
    series: list[Series]
    figures: NDArray[np.float64]  # A row for each series. NaN where there is none.
    remarks: list[str]


@dataclass
class _Reader:
    tests: Numbering[tuple[Any, ...]] = field(default_factory=Numbering)
    kinds: Numbering[tuple[Status, Verdict]] = field(default_factory=Numbering)
    builds: Numbering[tuple[Any, ...]] = field(default_factory=Numbering)
    definitions: Numbering[str] = field(default_factory=Numbering)
    series: Numbering[tuple[int, str, str]] = field(default_factory=Numbering)
    details: dict[tuple[int, int], str] = field(default_factory=dict)
    _last: dict[int, Status] = field(default_factory=dict)

    def column(self, number: int, run: Run, lines: Sequence[_Line]) -> tuple[Any, Any]:
        """A run's rows of (test, kind, build, definition), and of (series, figure)."""
        toolchains = _names({line["toolchain"] for line in lines}, keep_suffix=False)
        frameworks = _names({line["framework"] for line in lines}, keep_suffix=True)
        prints = {each.get("toolchain"): each.get("fingerprint") for each in run.about.toolchains}
        cells, figures, tags = array("i"), array("d"), {"{}": ""}
        for line in lines:
            toolchain, framework, status = line["toolchain"], line["framework"], line["status"]
            if (options := repr(line["changed_options"])) not in tags:
                tags[options] = options_tag(line["changed_options"])
            test = self.tests[
                line["case"],
                line["suite"],
                frameworks[framework],
                line["opset"],
                line["batch"],
                toolchains[toolchain],
                tags[options],
                line["precision"],
                line["target"],
            ]
            versions = tuple(line.get("versions", {}).items())
            build = self.builds[toolchain, framework, versions, prints.get(toolchain) or ""]
            definition = self.definitions[line.get("definition", "")]
            cells.extend((test, self.kinds[status, line["verdict"]], build, definition))
            if self._last.get(test) is not status:
                self._last[test], self.details[test, number] = status, line.get("detail", "")[:300]
            if status in _WITH_FIGURES:
                for name, machine, figure in _figures(line):
                    figures.extend((self.series[test, name, machine], figure))
        return np.array(cells, np.int32).reshape(-1, 4), np.array(figures, float).reshape(-1, 2)


def read_runs(paths: Sequence[Path]) -> Table:
    """The runs, in the order in which they started."""
    runs = [Run(path, about_idle(path)) for path in {p.resolve(): p for p in paths}.values()]
    if len(runs) < 2:
        raise UsageError("a history needs two or more different runs")
    for run in (run for run in runs if run.about.started is None):
        raise UsageError(f"{run.path}: its run.json does not say when it started")
    runs.sort(key=lambda run: run.about.started or 0)
    reader, columns, remarks = _Reader(), [], []
    for number, run in enumerate(runs):
        lines = _lines(run)
        columns.append(reader.column(number, run, lines))
        if not run.about.finished or len(lines) != run.about.results:
            remarks.append(f"{run.name} is incomplete, so only its {len(lines)} results count")
    cells = np.full((3, len(reader.tests), len(runs)), ABSENT, np.int32)
    figures = np.full((len(reader.series), len(runs)), np.nan)
    for number, (own, values) in enumerate(columns):
        cells[:, own[:, 0], number] = own[:, 1:].T
        figures[values[:, 0].astype(int), number] = values[:, 1]
    present = cells[0] != ABSENT
    shared = present[present.sum(axis=1) > 1].any(axis=0)
    if not shared.any():
        raise UsageError(
            "these runs have no test in common, so nothing can be followed over time: a test is "
            "one case with one toolchain, precision and target, in any release"
        )
    remarks += (
        f"{runs[n].name} has no test in common with the others" for n in np.where(~shared)[0]
    )
    return Table(
        runs,
        [TestKey(*key) for key in reader.tests],
        cells[0],
        list(reader.kinds),
        cells[1],
        [Build(*key) for key in reader.builds],
        cells[2],
        reader.details,
        [Series(*key) for key in reader.series],
        figures,
        remarks,
    )


def _lines(run: Run) -> list[_Line]:
    file, parse = run.path / RESULTS, TypeAdapter(_Line).validator.validate_json
    lines, found = numbered_lines(file), []
    for number, line in lines:
        try:
            found.append(parse(line))
        except ValidationError as error:
            if not run.about.finished and number == lines[-1][0]:
                break  # The run was killed while writing this line.
            raise UsageError(f"{file}: line {number}: {complaint(error)}") from error
    check_format(file, max((line.get("format", 1) for line in found), default=1), results.FORMAT)
    return found


def _names(labels: Iterable[str], keep_suffix: bool) -> dict[str, str]:
    """Each label's name in a TestKey. A framework's suffix, such as +dynamo, is its exporter."""
    kin = defaultdict(list)
    for label in labels:
        suffix = "".join(label.partition("+")[1:]) * keep_suffix
        kin[label.partition("==")[0] + suffix].append(label)
    return {
        label: name if label == max(own, key=by_version) else label
        for name, own in kin.items()
        for label in own
    }


def _figures(line: _Line) -> Iterator[tuple[str, str, float]]:
    metrics = line.get("metrics", {})
    for name, value in metrics.items():
        if value is not None and name not in _NO_TRENDS:
            yield name, "", value
    if SNR not in metrics and (snr := line.get("signature", {}).get("snr_db")) is not None:
        yield SNR, "", snr
    if latency := line.get("latency_ms"):
        where = (line.get("board"), (line.get("timing") or {}).get("machine"))
        yield LATENCY, ", ".join(filter(None, where)), typical(latency)
