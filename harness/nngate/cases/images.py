"""A user's pictures as the input of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases import pictures
from nngate.cases.built import Declared
from nngate.cases.dtypes import numpy_type
from nngate.errors import UsageError
from nngate.worker.adapter import Normalise

_GREY = "rgb(114, 114, 114)"  # What detectors are trained to see around a picture.


@dataclass(frozen=True)
class Preprocessing:
    """`(pixel - mean) / scale`, on pixels from 0 to 255, in the model's channel order."""

    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    bgr: bool = False
    by_converter: bool = False


class ImageInput:
    def __init__(
        self, port: Declared, how: Preprocessing, channels_last: bool, letterbox: bool = False
    ) -> None:
        self._letterbox = letterbox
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

    def read(self, path: Path, *, raw: bool = False, survey: pictures.Survey | None = None) -> Any:
        """Read a picture as the model's input or, if `raw`, without mean and scale applied."""
        pixels = self._pixels(path, survey or pictures.survey([path], []))
        values = pixels[:, :, :: -1 if self._how.bgr else 1].astype(np.float64)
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

    def shape_for(self, size: tuple[int, int]) -> tuple[int, ...]:
        """The shape of the input for a picture of this width and height."""
        sides = list(self._size_for(size))[::-1]
        sides.insert(0 if self._axis == 1 else 2, self._channels)
        return (self._sides[0] or 1, *sides)

    def _size_for(self, size: tuple[int, int]) -> tuple[int, int]:
        height, width = self._sides[2:] if self._axis == 1 else self._sides[1:3]
        return width or size[0], height or size[1]

    def _pixels(self, path: Path, survey: pictures.Survey) -> Any:
        from PIL import Image, ImageOps

        picture = pictures.read(path, "RGB" if self._channels == 3 else "L", survey.gains)
        size = (self._size_for(picture.size), Image.Resampling.BILINEAR)
        resized = ImageOps.pad(picture, *size, _GREY) if self._letterbox else picture.resize(*size)
        return np.atleast_3d(np.asarray(resized))


@dataclass(frozen=True)
class LazyPictures(Sequence[Any]):
    """A sequence of pictures as model inputs. Each is read on access, and is not kept."""

    reader: ImageInput
    paths: Sequence[Path]
    survey: pictures.Survey
    raw: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: Any) -> Any:
        return self.reader.read(self.paths[number], raw=self.raw, survey=self.survey)
