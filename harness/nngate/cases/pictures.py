"""Finds a user's pictures, and reads them as 8-bit pixels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nngate.errors import UsageError, one_line
from nngate.files import check_link, check_readable, files_under

_TENSORS = (".npy", ".npz", ".pb")
# Pillow knows these formats, and they are no pictures.
_OTHER_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PALM", "PDF", "WMF"}
_DEPTHS = (8, 10, 12, 16, 24, 32)
_OVERSHOOT = 0.25  # Overshoot that a filter may leave in a picture from 0 to 1.
_NAMED = 3


def found_in(path: Path, notes: list[str]) -> list[Path]:
    """The picture at `path`, or all pictures under that folder. Empty if there are none."""
    check_link(path)
    files = list(files_under(path)) if path.is_dir() else [path]
    return only_pictures(files, path, notes)


def only_pictures(files: Sequence[Path], folder: Path, notes: list[str]) -> list[Path]:
    """The pictures among the files. If there are any, a note names the rest."""
    kinds = {file: is_picture(file) for file in files}
    others = [str(file.relative_to(folder)) for file in files if not kinds[file]]
    if others and any(kinds.values()):
        names = ", ".join(others[:_NAMED]) + ", …" * (len(others) > _NAMED)
        notes.append(
            f"{folder}: left out, as Pillow does not read them: {len(others)} files ({names})"
        )
    return [file for file in files if kinds[file]]


def is_picture(file: Path) -> bool:
    """Whether the file is a picture, by its suffix or else by its content."""
    if file.suffix.lower() in _TENSORS:
        return False
    from PIL import Image

    if file.suffix.lower() in _suffixes():
        return True
    try:
        with Image.open(file) as picture:
            return picture.format not in _OTHER_FORMATS
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


@cache
def _suffixes() -> set[str]:
    from PIL import Image

    return {
        end for end, kind in Image.registered_extensions().items() if kind not in _OTHER_FORMATS
    }


def numeric_order(path: Path) -> list[str]:
    """A sort key that puts frame2 before frame10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


@dataclass(frozen=True)
class Survey:
    sizes: set[tuple[int, int]]  # Width and height.
    gains: Mapping[str, float]  # Factors that scale integer (I) or float (F) pictures to 8 bits.


def survey(paths: Sequence[Path], notes: list[str]) -> Survey:
    """Read each picture once, so that a damaged one shows before the run.

    A file does not say how many of its bits are used. The brightest picture of the set does.
    """
    sizes, animated = set(), []
    peaks: dict[str, tuple[float, Path]] = {}
    for path in paths:
        with _opened(path) as (picture, stored):
            sizes.add(picture.size)
            animated += [path] * (stored.format != "MPO" and getattr(stored, "n_frames", 1) > 1)
            kind = picture.mode[0] if picture.mode[0] in "IF" else stored.info.get("depth")
            if kind:
                peak = _peak(path, np.asarray(picture), kind)
                peaks[kind] = max(peaks.get(kind, (peak, path)), (peak, path))
    if animated:
        notes.append(f"{animated[0]}: only the first frame is used ({len(animated)} such files)")
    peak, path = peaks.pop("colour", (255, Path()))
    if peak < 16:
        raise UsageError(
            f"{path}: its colours use 12 or fewer of their 16 bits, and would be read as nearly "
            "black: scale the pictures to the full range, or give them as an .npy"
        )
    gains = {kind: _gain(kind, peak) for kind, (peak, _) in peaks.items()}
    for kind, (peak, path) in peaks.items():
        white = max(1, 256 / gains[kind] - 1)
        notes.append(f"{path}: its values go up to {peak:g}, so {white:.0f} is taken as white")
    return Survey(sizes, gains)


def read(path: Path, mode: str, gains: Mapping[str, float]) -> Any:
    """The picture, turned upright and converted to Pillow's `mode`."""
    from PIL import Image

    with _opened(path) as (picture, _):
        if picture.mode[0] in "IF":  # Pillow clips them to 8 bits, where it should scale.
            gain = gains[picture.mode[0]]
            values = np.asarray(picture, np.float64) * gain + 0.5 * (gain > 1)
            picture = Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))
        return picture.convert(mode)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The picture turned upright, and as it is stored."""
    from PIL import Image, ImageOps

    check_readable(path)
    try:
        with Image.open(path) as stored:
            # Of 16-bit colours, Pillow keeps the high byte.
            if any(re.search(r"(RGB|LA)\w?;16", str(tile[3])) for tile in stored.tile):
                stored.info["depth"] = "colour"
            yield ImageOps.exif_transpose(stored), stored
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path}: not a whole picture: {one_line(error)}") from error


def _peak(path: Path, values: Any, kind: str) -> float:
    if not np.isfinite(values).all() or values.min() < -_OVERSHOOT:
        raise UsageError(
            f"{path}: it has values that are negative or not finite, and so are no pixels: "
            "give them as an .npy"
        )
    return float(values[..., :3].max() if kind == "colour" else values.max())


def _gain(kind: str, peak: float) -> float:
    if kind == "F" and peak <= 1 + 4 * _OVERSHOOT:
        return 255
    return float(2.0 ** (8 - next((bits for bits in _DEPTHS if peak < 2**bits), _DEPTHS[-1])))
