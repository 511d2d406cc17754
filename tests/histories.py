"""Run folders for `history`, made from a line that the first release wrote."""

import json
from datetime import UTC, datetime, timedelta

from kit import CHECKOUT

RELEASED = CHECKOUT / "tests/released/project/runs"
ABOUT = json.loads((RELEASED / "whole/run.json").read_text())
LINE = json.loads((RELEASED / "whole/results.jsonl").read_text().partition("\n")[0])
WRONG = {"status": "mismatch", "stage": "compare", "verdict": "regression", "detail": "it differs"}


def result(case, release="1.0", ms=None, **more):
    line = LINE | {"id": f"{case},acme", "case": case, "toolchain": f"acme=={release}"}
    line["versions"] = {"version": release}
    return line | ({"latency_ms": {"p50": ms}} if ms else {}) | more


def write_run(root, number, results):
    folder = root / f"run{number}"
    folder.mkdir()
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
    about = ABOUT | {"started": started.isoformat(), "results": len(results)}
    (folder / "run.json").write_text(json.dumps(about))
    (folder / "results.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in results))
    return folder


def planted(root, seeded, runs=40, steady=20, name="ops/Broken/case"):
    """A regression in run 25 with release 1.2, a flaky test, and a tenth more latency from 18."""
    folders = []
    for number in range(runs):
        release = f"1.{(number + 5) // 15}"

        def ms(usual):
            return usual * seeded.lognormvariate(0, 0.02)

        results = [
            result(name, release, **WRONG if number >= 25 else {}),
            result("ops/Flaky/case", release, **WRONG if number % 7 == 3 else {}),
            result("models/slower", release, ms(11 if number >= 18 else 10)),
            *(result(f"models/steady{n}", release, ms(5)) for n in range(steady)),
        ]
        folders.append(write_run(root, number, results))
    return folders
