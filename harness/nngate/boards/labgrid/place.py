"""Takes a labgrid place for a run. The first process to need it owns it."""

import importlib.util
import json
import os
import select
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nngate.boards.lease import Standing
from nngate.boards.link import GLANCE, Misconfigured
from nngate.cache import progress
from nngate.config.targets import Target
from nngate.errors import Lost, one_line
from nngate.processes.log import last_words
from nngate.processes.process import clock

_USUAL_COORDINATOR = "127.0.0.1:20408"  # As labgrid-client has it.
_ANSWER_SECONDS, _GIVING_BACK_SECONDS = 180, 130


class Place:
    def __init__(self, target: Target, folder: Path) -> None:
        self._target, self._state, self._log = target, folder / "place.json", folder / "labgrid.log"
        self._holder: subprocess.Popen[bytes] | None = None
        self._found: dict[str, Any] = {}

    @property
    def name(self) -> str | None:
        return self._facts().get("place")

    def take(self, standing: Standing) -> None:
        """Wait for the place. Raises Lost if it cannot be had."""
        if self._facts():
            return
        if importlib.util.find_spec("labgrid") is None:
            raise Misconfigured("it needs labgrid: install nngate with the extra, as '.[labgrid]'")
        table = self._target.table
        request = {
            "coordinator": table.coordinator
            or os.environ.get("LG_COORDINATOR", _USUAL_COORDINATOR),
            "wanted": {"name": table.place}
            if table.place
            else {k: str(v) for k, v in table.tags.items()},
        }
        # In a session of its own and under no supervisor, so that it outlives a killed nngate.
        with self._log.open("wb") as log:
            self._holder = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("holder.py"), json.dumps(request)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        try:
            found = self._awaited(self._holder, standing)
        except BaseException:
            self.close()
            raise
        self._state.write_text(json.dumps(found))  # The run's folder is for this user alone.

    def way_in(self) -> Target:
        """The place as an SSH target. The table's own keys come first."""
        found, table = self._facts(), self._target.table
        service, serial = found["service"], found["serial"] or {}
        told = {
            "kind": "ssh",
            "host": service["address"],
            "port": service.get("port"),
            "user": table.user or service.get("username"),
            "reset": table.reset or tuple(found["reset"] or ()),
        }
        if serial.get("port") and not table.console:
            ends = f"{serial['host']}:{serial['port']}"
            raw = serial.get("protocol") == "raw"
            told["console"] = f"socket://{ends}" if raw else f"rfc2217://{ends}?ign_set_control"
            told["baud"] = serial.get("speed", table.baud)
        password = service.get("password") or None
        return replace(self._target, table=table.model_copy(update=told), password=password)

    def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder and holder.stdin:
            holder.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                if holder.wait(_GIVING_BACK_SECONDS):
                    progress(f"{self._target.name}: its place may not be free: {self._said()}")

    def _facts(self) -> dict[str, Any]:
        if not self._found and self._state.exists():
            self._found = json.loads(self._state.read_text())
        return self._found

    def _awaited(self, holder: subprocess.Popen[bytes], standing: Standing) -> dict[str, Any]:
        assert holder.stdout
        began = heard = clock().now()
        while clock().now() - heard < _ANSWER_SECONDS:
            standing.check_open()
            if not select.select([holder.stdout], [], [], GLANCE)[0]:
                continue
            heard, told = clock().now(), dict(json.loads(holder.stdout.readline() or "{}"))
            if "place" in told:
                standing.waits_for = ""
                return told
            if "waits_for" not in told:
                kind = Misconfigured if told.get("by_the_settings") else Lost
                raise kind(one_line(told.get("refused") or f"labgrid failed: {self._said()}"))
            who = one_line(told["waits_for"])
            if heard - began >= self._target.table.lease_wait and not standing.patient:
                raise Lost(f"labgrid has given it to {who}: see the key `lease_wait`")
            if not standing.waits_for:
                progress(f"waiting for {self._target.name}, which labgrid has given to {who}")
            standing.waits_for = who
        raise Lost(f"labgrid gave no answer in {_ANSWER_SECONDS} s")

    def _said(self) -> str:
        return last_words(self._log.read_text(errors="replace"))
