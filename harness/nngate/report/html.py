"""report.html: one file that needs no network. Its script lays out the tables from its data."""

import base64
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from nngate.errors import Exit, escaped, one_line, printable, readable
from nngate.judge import latency
from nngate.processes.log import decoded
from nngate.report import causes, layers, picture, resources, support, terminal, timings
from nngate.report.summary import (
    Match,
    Summary,
    agreement,
    answer,
    by_version,
    column,
    findings,
    subject,
)
from nngate.results import Result, Status, Timing, Verdict

PAGE = Path(__file__).with_name("page")
_WITH_EVIDENCE = 400  # Failures, the gravest first. Others name their folder.
_INNER = ("resumable", "digests", "override")  # Of run.json: what only --resume reads.
_LOG = 6000  # Bytes.


def render(summary: Summary, table: support.Support, folder: Path, run: Mapping[str, Any]) -> bytes:
    script = "".join((PAGE / name).read_text("utf-8") for name in ("kit.js", "report.js"))
    page = Template((PAGE / "report.html").read_text("utf-8")).substitute(
        answer=escape(answer(summary)),
        state="passed" if summary.code is Exit.PASSED else "failed",
        faults="".join(f"<li>{escape(one_line(fault, 2000))}</li>" for fault in summary.faults),
        script_hash=script_hash(script),
        script=script,
        style=(PAGE / "report.css").read_text("utf-8"),
        data=script_safe(_data(summary, table, folder, run)),
    )
    return page.encode()


def script_hash(script: str) -> str:
    """For the policy that lets only this script run, should any text get past the escapes."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def script_safe(data: object) -> str:
    """JSON that cannot end the element that holds it."""
    return json.dumps(data, separators=(",", ":"), default=str).replace("<", "\\u003c")


def _data(
    summary: Summary, table: support.Support, folder: Path, run: Mapping[str, Any]
) -> dict[str, Any]:
    results, across = summary.results, table.columns
    numbers = {result.id: n for n, result in enumerate(results)}
    places = {name: n for n, name in enumerate(across)}
    rows: dict[str, int] = {}
    ops: dict[str, int] = {}
    groups = causes.groups(results)
    failures = [
        *(group[0] for group in groups),
        *(result for group in groups for result in group[1:]),
        *(result for result in results if result.suspect or result.verdict is Verdict.KNOWN),
    ]
    opened = {result.id for result in failures[:_WITH_EVIDENCE]}
    return {
        "columns": across,
        "results": [
            [
                rows.setdefault(_row(result), len(rows)),
                places[column(result)],
                result.status,
                result.verdict,
                [ops.setdefault(one_line(op), len(ops)) for op in result.ops],
                [ops[one_line(op)] for op in support.operators_of(result)],
                _details(result, folder, result.id in opened),
            ]
            for result in results
        ],
        "rows": list(rows),
        "ops": list(ops),
        "support": {one_line(op): list(map(support.grade, row)) for op, row in table.rows.items()},
        "groups": [[causes.title(group), [numbers[r.id] for r in group]] for group in groups],
        "unplaced": support.UNPLACED,
        "agreement": agreement(summary.pairs),
        "totals": terminal.by_toolchain(results) if results else [],
        "pairs": [
            [numbers[pair.sim.id], numbers[pair.board.id], pair.difference, pair.close]
            for pair in sorted(summary.pairs, key=lambda pair: list(Match).index(pair.match))
        ],
        "latency": list(_latency(results, numbers)),
        "resources": resources.rows(results, len(results)),
        "remarks": [one_line(remark, 2000) for remark in terminal.remarks(summary)],
        "run": [[name, line] for name, value in run.items() for line in _told(name, value)],
    }


def _row(result: Result) -> str:
    parts = (
        result.suite == "latency" and "latency:",
        one_line(result.case),
        result.opset and f"· opset {result.opset}",
        result.batch not in (None, 1) and f"· batch {result.batch}",
    )
    return " ".join(part for part in parts if part)


def _details(result: Result, folder: Path, opened: bool) -> dict[str, Any] | None:
    told = result.timing or result.layers or result.notes or result.limit or result.resources
    if result.verdict is Verdict.OK and result.status is Status.PASS and not told:
        return None
    found: dict[str, Any] = {
        "lines": [one_line(line, 2000) for line in findings(result)],
        "repro": escaped(result.repro),
        "evidence": result.evidence,
        "tables": [
            *([timings.rows([result])] if result.timing else []),
            *([resources.of_one(result)] if result.resources else []),
            *([layers.rows(result.layers)] if result.layers else []),
        ],
    }
    if result.evidence:
        with suppress(OSError):
            names = sorted(os.listdir(folder / result.evidence))
            found["files"] = [name for name in names if readable(name) == name]
    if opened and result.evidence:
        evidence = folder / result.evidence
        found["picture"] = picture.of(result, evidence)
        found["logs"] = {
            title: text
            for title, name in (
                ("Backtrace", "backtrace.txt"),
                ("Log", "worker.log"),
                ("Kernel log", "kernel.log"),
                ("Console", "console.log"),
            )
            if (text := _excerpt(evidence / name))
        }
    return {name: value for name, value in found.items() if value}


def _excerpt(path: Path) -> str:
    """The end of a log, or a backtrace from its innermost frame."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = max(0, size - _LOG)
            if path.name == "backtrace.txt":
                start = min(start, file.read().find(b"\n#0 ") + 1)
            file.seek(start)
            data = file.read(_LOG)
    except OSError:
        return ""
    text = printable(decoded(data.partition(b"\n")[2] or data if start == size - _LOG else data))
    return ("…\n" * bool(start) + text).strip()


def _latency(results: Sequence[Result], numbers: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """The latency rows by model, each release compared with the one before it."""

    def kin(result: Result, timing: Timing) -> tuple[str, ...]:
        name = result.toolchain.partition("==")[0]
        where = (result.target, result.board or "", timing.machine)
        return _row(result), result.precision, *where, result.framework, name

    timed = [(result, result.timing) for result in results if result.timing]
    earlier: dict[object, float] = {}
    for result, timing in sorted(timed, key=lambda p: (kin(*p), by_version(p[0].toolchain))):
        measured = latency.figures(result.latency_ms or {}, timing)
        typical, before = latency.typical(result.latency_ms or {}), earlier.get(kin(result, timing))
        earlier[kin(result, timing)] = typical
        yield {
            "result": numbers[result.id],
            "model": _row(result).removeprefix("latency: "),
            "subject": subject(result),
            "ms": typical,
            "figures": [
                latency.show(n, measured[n]) if n in measured else ""
                for n in ("p50", "p90", "p99", "memory")
            ],
            "budget": [
                [
                    f"{name} {latency.show(name, measured[name])} of {latency.show(name, limit)}",
                    measured[name] / limit,
                ]
                for name, limit in timing.budget.items()
                if name in measured and limit > 0
            ],
            "change": f"{timing.against.ratio - 1:+.0%} on {timing.against.toolchain}"
            if timing.against
            else f"{typical / before - 1:+.0%}"
            if before
            else "",
        }


def _told(name: str, value: Any) -> list[str]:
    if (
        name in ("format", "finished", "faults", "remarks", "statuses", "verdicts", *_INNER)
        or not value
    ):
        return []
    if name == "command":
        return [one_line(" ".join(value), 4000)]
    if isinstance(value, list):
        return [line for item in value for line in _told("", item)]
    if isinstance(value, dict):
        return [
            one_line(
                "; ".join(f"{k}: {line}" for k, v in value.items() for line in _told("", v)), 4000
            )
        ]
    return [one_line(value)]
