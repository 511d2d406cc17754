"""Withdraws the verdict in a run folder as soon as a new run is requested there."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path

RUN, EARLIER = "run.json", "run.earlier.json"
# The reports that are written at the end of a run.
REPORTS = (
    *("junit.xml", "report.html", "summary.md", "operators.md", "operators.csv"),
    *("pairs.jsonl", "baseline.patch"),
)


def withdraw(folder: Path) -> None:
    """Mark the run unfinished, and remove the reports that a CI job would publish.

    Its results and evidence stay until the new run starts, with its run.json as run.earlier.json.
    What is not nngate's, or is being written, is left for the new run to refuse.
    """
    with suppress(OSError, ValueError, RecursionError):
        held = os.open(folder, os.O_RDONLY)
        try:
            if try_lock(held):
                _withdraw(folder)
        finally:
            os.close(held)


def _withdraw(folder: Path) -> None:
    about = json.loads((folder / RUN).read_bytes())
    if not (isinstance(about, dict) and "nngate" in about and about.get("finished")):
        return
    for name in REPORTS:
        (folder / name).unlink(missing_ok=True)
    (folder / RUN).replace(folder / EARLIER)
    kept = {name: about.get(name) for name in ("format", "nngate")}
    (folder / RUN).write_text(json.dumps({**kept, "finished": False, "withdrawn": True}) + "\n")


def is_being_written(folder: Path) -> bool:
    held = os.open(folder, os.O_RDONLY)
    try:
        return not try_lock(held, fcntl.LOCK_SH)
    finally:
        os.close(held)


def try_lock(folder: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Try to lock a run folder. False if another run is writing there."""
    try:
        fcntl.flock(folder, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # NFS cannot lock a folder.
    return True
