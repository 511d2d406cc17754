"""The photos that models are fed and calibrated with."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from nngate.cache import content_digest
from nngate.config.project import BUILT_IN

_FILES = tuple(
    BUILT_IN / "fixtures" / "images" / f"{name}.png"
    for name in ("cat", "astronaut", "coffee", "rocket")
)
COUNT = len(_FILES)


@cache
def photos_digest() -> str:
    return content_digest(*_FILES)


def views(size: int, first: int, count: int) -> NDArray[np.float32]:
    """A batch, channels first, from an endless series of distinct views of the photos."""
    return np.stack([_view(size, number) for number in range(first, first + count)])


def _view(size: int, number: int) -> NDArray[np.float32]:
    from PIL import Image

    turn, which = divmod(number, COUNT)
    with Image.open(_FILES[which]) as photo:
        pixels = np.asarray(photo.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    rounds, across = divmod(turn, size)
    pixels = np.roll(pixels, (rounds, across), axis=(0, 1))[:, :: -1 if turn % 2 else 1]
    return (pixels.transpose(2, 0, 1).astype(np.float32) - np.float32(127.5)) / np.float32(127.5)
