"""A user's pictures as the input of a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases.built import Declared
from nngate.cases.dtypes import numpy_type
from nngate.errors import UsageError, one_line
from nngate.files import check_readable
from nngate.worker.adapter import Normalise

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class Preprocessing:
    """`(pixel - mean) / scale`, on pixels from 0 to 255, in the model's channel order."""

    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    bgr: bool = False
    by_converter: bool = False


def pictures_in(path: Path) -> list[Path]:
    """The picture itself, or those in the folder. Empty where it is neither."""
    found = sorted(path.iterdir()) if path.is_dir() else [path]
    return [p for p in found if p.suffix.lower() in _SUFFIXES and not p.name.startswith(".")]


class ImageInput:
    def __init__(self, port: Declared, how: Preprocessing, channels_last: bool) -> None:
        shape = port.shape or []
        axes = [
            axis
            for axis in ((3, 1) if channels_last else (1, 3))
            if len(shape) == 4 and shape[axis] in (1, 3)
        ]
        if not axes or numpy_type(port.dtype) is None:
            raise UsageError(
                f"the input {port.name}, {port.dtype} {port.show_shape()}, takes no picture: "
                "fix its shape with --shape, or cut the graph with --input-names"
            )
        self._port, self._how, self._axis = port, how, axes[0]
        self._sides = [side if isinstance(side, int) else None for side in shape]
        self._channels = self._sides[self._axis] or 3
        for flag, values in (("--mean", how.mean), ("--scale", how.scale)):
            if len(values) not in (0, 1, self._channels):
                raise UsageError(f"{flag} has {len(values)} values for {self._channels} channels")
        if "float" not in port.dtype and not port.quantisation and (how.mean or how.scale):
            raise UsageError(
                f"{port.name} takes {port.dtype} pixels, so --mean and --scale do not apply"
            )

    @property
    def normalise(self) -> Normalise:
        mean, scale = (
            np.broadcast_to(v, self._channels).tolist()
            for v in (self._how.mean or 0.0, self._how.scale or 1.0)
        )
        return Normalise(mean, scale, self._axis)

    def read(self, path: Path, *, raw: bool = False) -> Any:
        """The picture as the model takes it or, if `raw`, before mean and scale."""
        values = self._pixels(path)[:, :, :: -1 if self._how.bgr else 1].astype(np.float64)
        if not raw:
            values = (values - self.normalise.mean) / self.normalise.scale
        dtype = numpy_type(self._port.dtype)
        if self._port.quantisation and (self._how.mean or self._how.scale or dtype != np.uint8):
            step, zero = self._port.quantisation
            values = np.clip(
                np.round(values / step + zero), np.iinfo(dtype).min, np.iinfo(dtype).max
            )
        batch = np.repeat(values[None], self._sides[0] or 1, axis=0)
        return np.ascontiguousarray(np.moveaxis(batch, 3, self._axis), dtype)

    def _pixels(self, path: Path) -> Any:
        from PIL import Image, ImageOps

        check_readable(path)
        try:
            with Image.open(path) as stored:
                picture = ImageOps.exif_transpose(stored)
                if picture.mode.startswith(
                    "I"
                ):  # Pillow clips 16 bits to 8, where it should scale.
                    picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
                picture = picture.convert("RGB" if self._channels == 3 else "L")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise UsageError(f"{path}: not a whole picture: {one_line(error)}") from error
        height, width = self._sides[2:] if self._axis == 1 else self._sides[1:3]
        size = (width or picture.width, height or picture.height)
        return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))
