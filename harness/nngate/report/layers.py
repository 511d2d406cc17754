"""The error by layer, as a table."""

from collections.abc import Sequence

from nngate.errors import one_line
from nngate.results import Deviation, LayerError

_NAMED = 3


def rows(layers: Sequence[LayerError]) -> list[list[str]]:
    worst = {layer.name: f"◀ {n}" for n, layer in enumerate(noisiest(layers), start=1)}
    beside = any(layer.control_alone or layer.control_accumulated for layer in layers)
    others = [*["control"] * beside, "largest error"]

    def cells(own: Deviation, control: Deviation | None) -> list[str]:
        ratio, largest = _cells(own)
        return [ratio, *[_cells(control or Deviation())[0]] * beside, largest]

    return [
        ["layer", "operators", "accumulated", *others, "alone", *others, ""],
        *(
            [
                one_line(layer.name, 60),
                one_line("+".join(layer.ops), 50),
                *cells(layer.accumulated, layer.control_accumulated),
                *cells(layer.alone, layer.control_alone),
                worst.get(layer.name, ""),
            ]
            for layer in layers
        ),
    ]


def noisiest(layers: Sequence[LayerError]) -> list[LayerError]:
    """The layers with the most error of their own. Failed ones come first; refused ones never."""

    def level(layer: LayerError) -> float:
        return -1000 if layer.alone.snr_db is None else layer.alone.snr_db

    known = [layer for layer in layers if layer.alone.failure not in ("unsupported", "not cut")]
    return sorted(known, key=level)[:_NAMED]


def _cells(deviation: Deviation) -> list[str]:
    if deviation.snr_db is None or deviation.max_abs_error is None:
        return [deviation.failure, ""]
    return [f"{deviation.snr_db:.1f} dB", f"{deviation.max_abs_error:.3g}"]
