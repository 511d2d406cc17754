"""The archive of `nngate doctor --target --archive`, for someone who helps from afar."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from nngate import __version__
from nngate.boards.board import Board, BoardDown
from nngate.boards.link import Broken
from nngate.config.project import Project
from nngate.errors import Lost, UsageError
from nngate.report.folder import this_host
from nngate.results import Result
from nngate.run import secrets

FORMAT = 1
_MASK = "********"
_SHORTEST_SECRET = 4
_NAMES_A_SECRET = re.compile(r"(?i)pass|secret|token|key|auth|credential")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s@]+@")
_SYSTEM = "uname -a; cat /etc/os-release; id; df -k; ls -l /dev/dri /dev/accel /dev/*npu* /dev/nv*"


class Archive:
    """It holds text only: no model, no tensor and no key file."""

    def __init__(self, path: Path, project: Project) -> None:
        if not path.parent.is_dir() or path.is_dir():
            raise UsageError(f"--archive {path}: no file can be written there")
        if path.exists() and not _is_an_archive(path):
            raise UsageError(f"--archive {path}: it exists, and is no archive of nngate doctor")
        self._path, self._project = path, project
        self._files: dict[str, str] = {"results.jsonl": "", "doctor.txt": ""}
        self._boards: list[dict[str, object]] = []
        self._secrets = {v for name, v in os.environ.items() if _NAMES_A_SECRET.search(name)}
        for table in project.settings.toolchains.values():
            self._secrets.update(_values(table.options.get("env", {})))

    def add_result(self, result: Result, printed: str) -> None:
        self._files["doctor.txt"] += f"{printed}\n"
        self._files["results.jsonl"] += f"{result.to_json()}\n"
        for log in Path(result.evidence).glob("*.log") if result.evidence else ():
            name = f"{result.target}/{result.toolchain}/{result.case}/{log.name}"
            self._files[name] = log.read_text(errors="replace")

    def add_board(self, board: Board) -> None:
        table = board.target.table
        self._secrets.update(_values(table.env), table.reset[1:], board.passwords)
        shown = table.model_dump(exclude_unset=True) | {
            "env": sorted(table.env),
            "reset": table.reset[:1],
        }
        about: dict[str, object] = {"name": board.name, "settings": shown}
        with suppress(Lost, Broken, BoardDown):
            about["survey"] = asdict(board.survey())
            for name, command in (("system.txt", _SYSTEM), ("dmesg.txt", "dmesg | tail -n 2000")):
                self._files[f"{board.name}/{name}"] = _output(board, command)
        self._boards.append(about | {"out_of_use": board.why_out_of_use})

    def write(self) -> None:
        about = {"format": FORMAT, "nngate": __version__, "host": this_host()}
        text = json.dumps(about | {"boards": self._boards}, indent=1, ensure_ascii=False)
        try:
            with zipfile.ZipFile(self._path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in {"doctor.json": text, **self._files}.items():
                    archive.writestr(name, self._masked(content))
        except OSError as error:
            raise UsageError(f"--archive {self._path}: {error.strerror}") from error

    def _masked(self, text: str) -> str:
        long = [each for each in self._secrets if len(each) >= _SHORTEST_SECRET]
        for secret in sorted(long, key=len, reverse=True):
            if secret.lower() not in ("true", "false", "null"):
                for form in (secret, json.dumps(secret)[1:-1]):
                    text = text.replace(form, _MASK)
        return _LOGIN_IN_URL.sub(f"{_MASK}@", secrets.hidden(text, self._project))


def _values(variables: dict[str, str | int]) -> Iterator[str]:
    """Any variable of the user's may hold a secret. A search path does not, and helps."""
    return (str(value) for name, value in variables.items() if not name.endswith("PATH"))


def _output(board: Board, command: str) -> str:
    return board.with_connection(lambda: board.connection.run(f"({command}) 2>&1").text)


def _is_an_archive(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "doctor.json").exists()
