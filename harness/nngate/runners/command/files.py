"""The files of tensors that a vendor's command reads and writes."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases import tensorfile
from nngate.cases.built import Tensors, show_shape
from nngate.errors import UsageError, one_line
from nngate.results import Outcome, Signature, Stage, Status, WrongOutput
from nngate.worker.values import Value

JOINED = "all.bin"  # Every raw output, end to end.


@dataclass
class Failed(Exception):
    outcome: Outcome


def write(tensors: Tensors, folder: Path, raw: bool) -> None:
    """Replace the folder's contents with these tensors."""
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    for n, value in enumerate(tensors.values()):
        if raw:
            tensorfile.plain(value).tofile(folder / f"{n}.bin")
        else:
            np.save(folder / f"{n}.npy", tensorfile.plain(value), allow_pickle=False)


def output_files(folder: Path, raw: bool) -> list[Path]:
    """The output files that the command should have written."""
    if raw and (folder / JOINED).exists():
        return [folder / JOINED]
    suffix = ".bin" if raw else ".npy"
    count = sum(file.stem.isdecimal() for file in folder.glob(f"*{suffix}"))
    return [folder / f"{n}{suffix}" for n in range(max(count, 1))]


def read(files: list[Path], expected: Mapping[str, Any]) -> list[Value]:
    if files[0].suffix == ".bin":
        return _read_raw(files, expected)
    try:
        return [tensorfile.read(file)[0][""] for file in files]
    except (UsageError, KeyError) as error:
        why = one_line(str(error).replace(f"{files[0].parent}{os.sep}", ""))
        detail, signature = f"an output is not a tensor: {why}", Signature.of(words="no tensor")
        raise Failed(Outcome(Status.ERROR, Stage.RUN, detail, signature=signature)) from error


def _read_raw(files: list[Path], expected: Mapping[str, Any]) -> list[Value]:
    """Read raw outputs. They carry no shape or type, so their size must be exactly right."""
    parts = [np.fromfile(file, np.uint8) for file in files]
    if files[0].name == JOINED:
        parts = np.split(parts[0], np.cumsum([want.nbytes for want in expected.values()])[:-1])
    if len(parts) != len(expected):
        return list(parts)
    for part, (name, want) in zip(parts, expected.items(), strict=True):
        if part.size != want.nbytes:
            form = f"{want.dtype} {show_shape(want.shape)}"
            detail = f"output {name} has {part.size} bytes, expected {want.nbytes} for {form}"
            signature = Signature(outputs=(WrongOutput(name, f"{part.size} bytes"),))
            raise Failed(
                Outcome(Status.MISMATCH, Stage.COMPARE, one_line(detail), signature=signature)
            )
    pairs = zip(parts, expected.values(), strict=True)
    return [part.copy().view(want.dtype).reshape(want.shape) for part, want in pairs]
