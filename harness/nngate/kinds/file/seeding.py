"""Finds seeded inputs that suit a user's model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from nngate.cases.built import Declared, Model
from nngate.cases.case import FileCase
from nngate.cases.dtypes import numpy_type
from nngate.cases.tensorfile import LARGEST, check_size
from nngate.errors import UsageError
from nngate.formats.registry import FORMATS
from nngate.frameworks.base import Framework
from nngate.kinds.file import drawing, open_sizes
from nngate.kinds.file.drawing import Drawing, Use
from nngate.kinds.file.open_sizes import OpenSizes, Shapes

_MOST_SIZES = 6  # Each that is tried costs a run of the reference.


@dataclass(frozen=True)
class Seeding:
    """One way to seed a model's inputs."""

    drawing: Drawing
    open: OpenSizes
    sizes: dict[str, int]

    @property
    def shapes(self) -> Shapes:
        return self.open.with_sizes(self.sizes)

    @property
    def notes(self) -> list[str]:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        style = self.drawing.style
        return [
            *[f"the open dimensions are taken as {sizes}: see --shape"] * bool(sizes),
            *[f"other seeded values gave no result, so they are {style}: see --range"]
            * bool(style),
        ]


def seedings(
    framework: Framework,
    model: Model,
    case: FileCase,
    ports: Sequence[Declared],
    fed_back: Sequence[str] = (),
) -> Iterator[Seeding]:
    """The ways to seed these inputs, the likeliest first. There is always one."""
    for port in ports:
        if numpy_type(port.dtype) is None:
            raise UsageError(
                f"{case.file.path}: its input {port.name} is a {port.dtype}: give --inputs"
            )
        if port.shape is None:
            raise UsageError(
                f"{case.file.path}: its input {port.name} may have any rank: "
                f"give --shape {port.name}=..., or --inputs"
            )
    plain = Drawing(
        ports,
        ranges=drawing.ranges_of(case.ranges, ports),
        channels_last=FORMATS[model.format].channels_last,
    )
    shapes = open_sizes.named(ports)
    inner = any(isinstance(side, str) for shape in shapes.values() for side in shape[1:])
    open = OpenSizes(ports, framework.size_hints(model, shapes) if inner else {}, fed_back)

    def examined(sizes: dict[str, int]) -> tuple[bool, Seeding]:
        shapes = open.with_sizes(sizes)
        # A model of floats with fixed sizes is seldom worth the time, unless they are few.
        asked = inner or any("float" not in p.dtype or len(shapes[p.name]) < 3 for p in ports)
        fits, found = framework.input_uses(model, shapes) if asked else (True, {})
        uses = {port.name: Use.of(port, found.get(port.name)) for port in ports}
        return fits, Seeding(replace(plain, uses=uses), open, sizes)

    first = next(open.choices())
    check_size(f"{case.file.path}: its inputs", _bytes(ports, open.with_sizes(first)))
    known = examined(first)
    masks = [name for name, use in known[1].drawing.uses.items() if use.role == "mask"]
    choices = [c for c in open.choices(masks) if _bytes(ports, open.with_sizes(c)) <= LARGEST // 64]
    answers = (known if sizes == first else examined(sizes) for sizes in choices)
    fitting = islice((each for fits, each in answers if fits), _MOST_SIZES)
    if best := next(fitting, None):
        others: Iterator[Seeding] = fitting
    else:  # Shape inference refuses many graphs that run.
        best, *rest = [replace(known[1], sizes=sizes) for sizes in choices or [first]]
        others = iter(rest[:_MOST_SIZES])
    styles = (drawing.POSITIVE, drawing.ZEROS)
    restyled = (replace(best, drawing=replace(best.drawing, style=style)) for style in styles)
    return chain([best], restyled, others)


def _bytes(ports: Sequence[Declared], shapes: Shapes) -> int:
    return sum(math.prod(shapes[p.name]) * np.dtype(numpy_type(p.dtype)).itemsize for p in ports)
