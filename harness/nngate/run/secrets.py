"""Keeps the boards' passwords out of all that a run writes, should a vendor's tool print one."""

import os
import re
from dataclasses import replace
from pathlib import Path

from nngate.config.project import Project
from nngate.results import Result
from nngate.wording import gist

_MASK = "********"


def masked(result: Result, project: Project) -> Result:
    for secret in _secrets(project):
        detail, *notes = (text.replace(secret, _MASK) for text in (result.detail, *result.notes))
        cause = result.signature.cause.replace(secret, _MASK)
        if words := gist(secret):  # A cause holds the message without its numbers and punctuation.
            cause = re.sub(rf"\b{re.escape(words)}\b", _MASK, cause)
        signature = replace(result.signature, cause=cause)
        console = tuple(line.replace(secret, _MASK) for line in result.console)
        result = replace(
            result, detail=detail, notes=tuple(notes), signature=signature, console=console
        )
        for name in (
            ("worker.log", "kernel.log", "console.log", "backtrace.txt") if result.evidence else ()
        ):
            if (log := Path(result.evidence or "", name)).exists():
                log.write_bytes(log.read_bytes().replace(os.fsencode(secret), _MASK.encode()))
    return result


def hidden(text: str, project: Project) -> str:
    for secret in _secrets(project):
        text = text.replace(secret, _MASK)
    return text


def _secrets(project: Project) -> list[str]:
    names = (table.password_env for table in project.settings.targets.values())
    return [secret for name in names if name and (secret := os.environ.get(name))]
