"""The files through which kernel_faults.py and its two adapters talk."""

import os
from pathlib import Path

VARIABLE = "KERNEL_FAULT_FOLDER"


def _file(name):
    return Path(os.environ[VARIABLE], name)


def choose(name):
    """Put a fault or a rounding in force. With "", an adapter is sound and surveys them all."""
    _file("chosen").write_text(name)
    _file("survey").write_text("")


def chosen():
    return _file("chosen").read_text()


def note(name, error=""):
    """Record that a fault changes the case in hand, or the error that came of planting it."""
    with _file("survey").open("a") as file:
        file.write(f"{name}\t{' '.join(error.split())}\n")


def survey():
    """The error, or "", for each name that was noted since `choose`."""
    lines = sorted(_file("survey").read_text().splitlines())  # An error sorts last, and so wins.
    return dict(line.split("\t") for line in lines)
