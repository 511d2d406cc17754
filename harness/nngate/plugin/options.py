"""Converts between a Request and pytest's arguments."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

import pytest

from nngate.config.request import HELP, LAST_COUNTS, Request

_TYPES: dict[str, type] = {
    **dict.fromkeys(("opset", "batch", "threads", "requests"), int),
    "timeout": float,
    "out": Path,
}
_HELP = {**HELP, "suite": "Only this suite. Repeat for more."}


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, None) not in (None, value):
            parser.error(f"{flag} takes one value, and is given more")
        setattr(namespace, self.dest, value)


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("nngate")
    for field in fields(Request):
        how: dict[str, Any] = {"type": _TYPES.get(field.name, str), "metavar": field.name.upper()}
        if isinstance(field.default, tuple):
            how["action"] = "append"
        elif isinstance(field.default, bool):
            how = {"action": "store_false" if field.default else "store_true"}
        elif f"--{field.name}" not in LAST_COUNTS:
            how["action"] = _Once
        text = f"Do not: {_HELP[field.name]}" if field.default is True else _HELP[field.name]
        group.addoption(
            _flag(field.name, field.default),
            dest=f"nn_{field.name}",
            default=None,
            help=text,
            **how,
        )
    # Set by `nngate run`, which runs whole suites, wherever their files are.
    group.addoption("--nn-project", dest="nn_project", type=Path, help=argparse.SUPPRESS)
    group.addoption("--nn-resume", dest="nn_resume", action="store_true", help=argparse.SUPPRESS)
    group.addoption("--nn-failed", dest="nn_failed", type=Path, help=argparse.SUPPRESS)


def request_of(config: pytest.Config) -> Request:
    return Request.of({f.name: config.getoption(f"nn_{f.name}") for f in fields(Request)})


def arguments_for(request: Request) -> list[str]:
    arguments = []
    for field in fields(Request):
        value, flag = getattr(request, field.name), _flag(field.name, field.default)
        if value == field.default:
            continue
        if isinstance(value, bool):
            arguments.append(flag)
        else:
            arguments += [
                f"{flag}={each}" for each in (value if isinstance(value, tuple) else [value])
            ]
    return arguments


def _flag(name: str, default: object) -> str:
    return f"--nn-{'no-' * (default is True)}{name.replace('_', '-')}"
