"""Separates a test selection on the command line from one in PYTEST_ADDOPTS."""

import os
import re
import shlex
from collections.abc import Sequence

import pytest

from nngate.errors import UsageError

_VARIABLE = "PYTEST_ADDOPTS"
_SELECTING = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "lf": "--lf",
    "stepwise": "--sw",
}


def typed(config: pytest.Config) -> str:
    """The selection on the command line. Empty if the environment selects too."""
    return "" if from_environment(config) else _selection(config, config.invocation_params.args)


def from_environment(config: pytest.Config) -> str:
    found = _selection(config, shlex.split(os.environ.get(_VARIABLE, "")))
    return found and f"{found} in {_VARIABLE}"


def check_environment() -> None:
    """Refuse nngate options and @files in PYTEST_ADDOPTS: `nngate run` takes only its own."""
    if own := re.search(r"--nn-[\w-]+|(?<!\S)@\S+", os.environ.get(_VARIABLE, "")):
        raise UsageError(f"{_VARIABLE} has {own[0]}, which would change the gate: unset it")


def _selection(config: pytest.Config, arguments: Sequence[str]) -> str:
    if not arguments:
        return ""
    parsed = vars(config._parser.parse_known_args(list(arguments)))
    given = {flag: parsed.get(name) for name, flag in _SELECTING.items()}
    return " ".join(flag if x is True else f"{flag} {x!r}" for flag, x in given.items() if x)
