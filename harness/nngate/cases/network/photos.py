"""The photos that models are fed and calibrated with."""

from functools import cache

import numpy as np

from nngate.cache import content_digest
from nngate.cases.network.layer import Array, Layer
from nngate.config.project import BUILT_IN

_FILES = tuple(
    BUILT_IN / "fixtures" / "images" / f"{name}.png"
    for name in ("cat", "astronaut", "coffee", "rocket")
)
COUNT = len(_FILES)


@cache
def photos_digest() -> str:
    return content_digest(*_FILES)


def as_input(port: Layer, number: int) -> Array:
    pixels = _view(port.shape[-1], number)
    mean, scale = (np.float32(port.settings.get(key, 127.5)) for key in ("mean", "scale"))
    return np.ascontiguousarray(((pixels - mean) / scale).transpose(2, 0, 1))


def whole(width: int, height: int, number: int) -> Array:
    """The pixels of a whole photo, with the colours last."""
    from PIL import Image

    with Image.open(_FILES[number % COUNT]) as photo:
        return np.asarray(photo.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))


def _view(size: int, number: int) -> Array:
    """View `number`: first the whole photos, then random crops, rotated and mirrored."""
    from PIL import Image

    turn, which = divmod(number, COUNT)
    with Image.open(_FILES[which]) as photo:
        whole = photo.width
        random = np.random.RandomState(number)
        side = random.randint(whole // 2, whole) if turn else whole
        left, top = random.randint(0, whole - side + 1, 2).tolist()
        part = (left, top, left + side, top + side)
        picture = photo.convert("RGB").resize((size, size), Image.Resampling.BILINEAR, part)
    return np.rot90(np.asarray(picture, np.float32), turn // 2)[:, :: -1 if turn % 2 else 1]
