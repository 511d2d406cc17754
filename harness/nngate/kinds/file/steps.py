"""Feeds a model's outputs back to its inputs, step by step, as for a KV cache.

Each step gets the reference's state, not the toolchain's. So an error is found in the step that
makes it, and each step is an ordinary sample on the one loaded model.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nngate.cases.built import Declared, Model, Sample, Tensors, show_shape
from nngate.cases.dtypes import numpy_type
from nngate.cases.userdata import find_name
from nngate.errors import UsageError, unknown
from nngate.kinds.file.open_sizes import OpenSizes, Shapes
from nngate.kinds.file.seeding import Seeding

DEFAULT_STEPS = 4


def state_pairs(typed: Sequence[str], model: Model) -> dict[str, str]:
    """Read the options `--state OUTPUT=INPUT`. Returns the output that each input is fed."""
    inputs, outputs = ({p.name: p for p in side} for side in (model.inputs, model.outputs))
    found: dict[str, str] = {}
    for text in typed:
        source, _, target = (part.strip() for part in text.partition("="))
        if not (source and target) or source.count("*") != target.count("*"):
            raise UsageError(f"--state {text}: write OUTPUT=INPUT, with as many * on each side")
        pattern = "(.*)".join(
            map(re.escape, (find_name(source, list(outputs)) or source).split("*"))
        )
        matches = list(filter(None, (re.fullmatch(pattern, name) for name in outputs)))
        if not matches:
            raise UsageError(f"--state {text}: {unknown('output', source, outputs)}")
        for match in matches:
            parts = zip(target.split("*"), [*match.groups(), ""], strict=True)
            wanted = "".join(fixed + caught for fixed, caught in parts)
            name = find_name(wanted, list(inputs))
            if name is None:
                raise UsageError(f"--state {text}: {unknown('input', wanted, inputs)}")
            if name in found:
                raise UsageError(f"--state {text}: {name} is already fed {found[name]}")
            _check_fits(
                outputs[match[0]], inputs[name], None if model.doubt else outputs[match[0]].shape
            )
            found[name] = match[0]
    return found


def _shapes_of(tensors: Tensors) -> Shapes:
    return {name: getattr(value, "shape", ()) for name, value in tensors.items()}


def _check_fits(output: Declared, port: Declared, shape: Sequence[object] | None) -> None:
    fits = shape is None or port.shape is None
    if shape is not None and port.shape is not None and len(shape) == len(port.shape):
        pairs = zip(shape, port.shape, strict=True)
        fits = all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    if not fits or output.dtype != port.dtype:
        raise UsageError(
            f"--state: the output {output.name} is {output.dtype} {show_shape(shape or ())}, "
            f"and the input {port.name} takes {port.dtype} {port.show_shape()}"
        )


@dataclass(frozen=True)
class Steps:
    model: Model
    pairs: Mapping[str, str]
    outputs_of: Callable[[Sample], Tensors]
    stored: Callable[[Tensors], Tensors]  # Moves large tensors to the disk.

    def sequence(
        self, given: Sequence[Sample], seeding: Seeding, count: int, seed: int = 0
    ) -> Iterator[Sample]:
        """`count` steps. The first have the `given` inputs, and the rest are seeded."""
        shapes, past = seeding.shapes, 0
        state: Tensors = {
            port.name: np.zeros(shapes[port.name], numpy_type(port.dtype))
            for port in self.model.inputs
            if port.name in self.pairs
        }
        for step in range(count):
            if step < len(given):
                own = given[step]
                inputs = {**own.inputs, **state} if step else {**state, **own.inputs}
            else:
                others = {name: shape for name, shape in shapes.items() if name not in state}
                own = Sample(seeding.drawing.sample(others, seed * count + step, past))
                inputs = {**own.inputs, **state}
            sample = replace(own, inputs=self.stored(inputs), name=f"step {step + 1}")
            yield sample.in_order_of(self.model)
            if step + 1 < count:
                state = self._next_state(sample.in_order_of(self.model))
                shapes, past = self._next_shapes(inputs, state, seeding, past)

    def _next_state(self, sample: Sample) -> Tensors:
        outputs = sample.expected or self.outputs_of(sample)
        declared = {port.name: port for port in self.model.outputs}
        state = {name: outputs[output] for name, output in self.pairs.items()}
        for port in (port for port in self.model.inputs if port.name in state):
            shape = getattr(state[port.name], "shape", None)
            _check_fits(declared[self.pairs[port.name]], port, shape)
        return state

    def _next_shapes(
        self, inputs: Tensors, state: Tensors, seeding: Seeding, past: int
    ) -> tuple[Shapes, int]:
        """The next step's shapes, and how many positions lie before it.

        Where the state grows, a step takes one token, and its mask covers the past too.
        """
        before, after = _shapes_of(inputs), _shapes_of(state)
        grown = [b for n in after for a, b in zip(before[n], after[n], strict=False) if a != b]
        declared, shapes = OpenSizes(self.model.inputs, {}), {**before, **after}
        masks = [name for name in shapes if seeding.drawing.use(name).role == "mask"]
        whole = (p.name for p in self.model.inputs if "int" in p.dtype and before[p.name][1:])
        tokens = [name for name in whole if name not in (*masks, *state)]
        if not grown:
            return shapes, past + (before[tokens[0]][1] if tokens else 1)
        for name in (name for name in tokens if isinstance(declared.shapes[name][1], str)):
            shapes[name] = (before[name][0], 1, *before[name][2:])
        length = shapes[tokens[0]][1] if tokens else max(grown) - past
        floats = [declared.shapes[p.name] for p in self.model.inputs if "float" in p.dtype]
        for name in masks:
            last = declared.shapes[name][-1]
            if isinstance(last, str) and not any(last in shape for shape in floats):
                shapes[name] = (*before[name][:-1], max(grown) + length)
        return shapes, max(grown)
