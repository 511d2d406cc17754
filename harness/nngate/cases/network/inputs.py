"""What a network is fed: photos, or seeded tokens, features and states."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from nngate.cases.network import photos
from nngate.cases.network.layer import Array, Layer


def inputs_for(
    layers: Sequence[Layer], items: range, step: int = 0, earlier: Mapping[str, Array] | None = None
) -> dict[str, Array]:
    """Inputs for these items, the same at any batch size. `earlier` has the last step's outputs."""
    fed_back = {
        layer.settings["feeds"]: (earlier or {})[layer.name]
        for layer in layers
        if step and "feeds" in layer.settings
    }
    ports = [layer for layer in layers if layer.port == "input"]
    # Each further input gets the next view.
    return {
        port.name: np.stack([_one(port, item, step, shift) for item in items])
        for shift, port in enumerate(ports)
    } | fed_back


def _one(port: Layer, item: int, step: int, shift: int) -> Array:
    given, length = port.settings, port.shape[0]
    random = np.random.RandomState(zlib.crc32(f"{port.name} {item} {step}".encode()))
    match given.get("holds"):
        case "tokens" if given.get("text") and not (item or step):
            return np.pad(np.array(given["text"], np.int64), (0, length - len(given["text"])))
        case "tokens":
            return random.randint(0, given["vocabulary"], length, np.int64)
        case "mask":
            return np.asarray(np.arange(length) < given["kept"] - item % given["kept"], np.int64)
        case "positions":
            first = int(given["start"]) + step * length + item % 8
            return np.arange(first, first + length, dtype=np.int64)
        case "features" | "state":
            return random.normal(0, 1, port.shape).astype(np.float32)
    return photos.as_input(port, item + shift + step)
