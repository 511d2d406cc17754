"""The samples that a user's model is run on, from their files and pictures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nngate.cases import images, pictures, tensorfile, userdata
from nngate.cases.built import Declared, Model, Sample, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.errors import Invalid, UsageError, readable
from nngate.files import check_readable
from nngate.formats.registry import FORMATS
from nngate.frameworks.base import Framework
from nngate.kinds.file.seeded_data import SeededData
from nngate.resources.scratch import Scratch
from nngate.worker.spool import NamedValues, Spool
from nngate.worker.values import type_name


@dataclass
class UserData:
    """A user's samples. Pictures are read on use, and other large tensors are kept on disk."""

    scratch: Scratch
    framework: Framework
    case: FileCase
    model: Model
    seeded: SeededData
    notes: list[str] = field(default_factory=list)
    # The expected outputs in numeric order (frame2 before frame10). Empty if no different.
    reordered: list[Tensors] = field(default_factory=list)
    _shapes: dict[str, set[tuple[int, ...]]] = field(default_factory=dict)
    # Raw pixels, by the id() of the normalised inputs.
    _pixels: dict[int, Tensors] = field(default_factory=dict)
    _stored_as: str = ""

    def trial(self) -> Trial:
        case, model = self.case, self.model
        if self.seeded.is_all and (case.expected or case.calibration):
            raise UsageError(f"--{'expected' if case.expected else 'calibration'} needs --inputs")
        labels = case.labelled.pictures(_classes(model), self.notes) if case.labelled else {}
        samples: list[Sample] = []
        for inputs, expected in () if self.seeded.is_all else case.data_sets:
            samples += self._samples(inputs, expected, list(labels))
        for_pictures = case.preprocessing != images.Preprocessing() or case.letterbox
        if for_pictures and len(self._pixels) < max(len(samples), 1):
            raise UsageError(
                "--letterbox, --mean, --scale, --channel-order and --preprocess need pictures "
                "as --inputs"
            )
        if all(a is b.expected for a, b in zip(self.reordered, samples, strict=True)):
            self.reordered = []
        if self.seeded.is_all or case.states:
            samples, self.reordered, self._shapes = self.seeded.samples(samples, self.notes), [], {}
            for sample in samples:
                self._note_shapes(sample.inputs)
        shapes = {name: _common(each) for name, each in self._shapes.items() if len(each) > 1}
        return Trial(
            model,
            tuple(samples),
            reference=", ".join(readable(str(path)) for _, path in case.data_sets if path) or None,
            deep=True,
            labels=tuple(labels.values()),
            calibration=tuple(
                each for path in case.calibration for each in self._calibration(path)
            ),
            notes=tuple(dict.fromkeys(map(readable, self.notes))),
            open_shapes=shapes,
            stored_as=self._stored_as,
        )

    def with_plain_pixels(self, trial: Trial) -> Trial:
        """The same trial for a converter that normalises the pictures itself."""
        return replace(
            trial,
            samples=tuple(replace(s, inputs=self._pixels[id(s.inputs)]) for s in trial.samples),
            calibration=tuple(self._pixels[id(inputs)] for inputs in trial.calibration),
            normalise={self._ports[0].name: self._image_input(self._ports).normalise},
        )

    @cached_property
    def _ports(self) -> list[Declared]:
        return self.seeded.ports[0]

    @cached_property
    def _spool(self) -> Spool:
        return Spool(str(self.scratch.new_folder()))

    def _samples(
        self, source: Path | None, expected: Path | None, labelled: list[Path]
    ) -> Iterator[Sample]:
        case = self.case
        found = labelled or (pictures.found_in(source, self.notes) if source else [])
        if found:
            inputs = self._read(found)
        elif source:
            inputs = self._values(source, "input", self._ports_in(source), 1)
            if not expected and source.is_dir() and any(source.glob("output_*.pb")):
                self.notes.append(
                    f"{source}: its outputs are not used, unless it is --expected too"
                )
        else:
            inputs = [{}]  # The model has no inputs.
        self._note_shapes({} if found else inputs[0])
        # Runtimes treat a declared output shape as a hint, and a stale one is common.
        ports = [replace(p, shape=None) if self.model.doubt else p for p in self.model.outputs]
        outputs: list[Tensors] = [{}] * len(inputs)
        if expected:
            outputs = self._values(expected, "output", ports, len(inputs))
        places = {path: n for n, path in enumerate(sorted(found, key=pictures.numeric_order))}
        self.reordered += [outputs[places[path]] for path in found] or outputs
        folder = case.labelled.folder if case.labelled else source
        names = [str(path.relative_to(folder or "")) for path in found] if found[1:] else [""]
        if case.more_data and source:
            alike = [each for each, _ in case.data_sets if each and each.name == source.name]
            names = [str(Path(source if alike[1:] else source.name, name)) for name in names]
        return map(Sample, inputs, outputs, map(readable, names))

    def _note_shapes(self, inputs: Tensors) -> None:
        for name, value in inputs.items():
            self._shapes.setdefault(name, set()).add(getattr(value, "shape", ()))

    def _ports_in(self, source: Path) -> list[Declared]:
        """The inputs that a file gives. It may leave out those that are fed back."""
        others = [port for port in self._ports if port.name not in self.seeded.pairs]
        short = (
            self.seeded.pairs
            and source.is_file()
            and len(tensorfile.read(source)[0]) <= len(others)
        )
        return others if short else self._ports

    def _calibration(self, source: Path) -> list[Tensors]:
        if found := pictures.found_in(source, self.notes):
            return self._read(found)
        if self.case.preprocessing.by_converter:
            raise UsageError(
                f"{source}: with --preprocess converter, the calibration data must be pictures"
            )
        return self._values(source, "input", self._ports, None)

    def _read(self, paths: Sequence[Path]) -> list[Tensors]:
        reader, survey = self._image_input(self._ports), pictures.survey(paths, self.notes)
        name, inputs = self._ports[0].name, []
        self._shapes.setdefault(name, set()).update(map(reader.shape_for, survey.sizes))
        normalised, plain = (
            images.LazyPictures(reader, paths, survey, raw) for raw in (False, True)
        )
        for number in range(len(paths)):
            inputs.append(NamedValues({name: number}, normalised))
            self._pixels[id(inputs[-1])] = NamedValues({name: number}, plain)
        return list(inputs)

    def _image_input(self, ports: Sequence[Declared]) -> images.ImageInput:
        if len(ports) != 1:
            raise UsageError(
                f"{self.case.id}: pictures need a model with one input, and it has {len(ports)}"
            )
        case, channels_last = self.case, FORMATS[self.model.format].channels_last
        return images.ImageInput(ports[0], case.preprocessing, channels_last, case.letterboxed)

    def _values(
        self, source: Path, side: str, ports: Sequence[Declared], count: int | None
    ) -> list[Tensors]:
        """Read `count` samples, or all if None, from tensors stacked along the first axis."""
        found = (
            self._test_data(source, side, ports) if source.is_dir() else tensorfile.read(source)[0]
        )
        wider = any(port.dtype in ("float32", "float64") for port in ports)
        if side == "output" and wider and "float16" in map(type_name, found.values()):
            self._stored_as = "float16"
            self.notes.append(f"{source}: it is in float16, so that rounding is allowed too")
        if count == 1:
            return [self._spool.named(userdata.fit(found, ports, source, self.notes))]
        whole = [replace(port, shape=port.shape and [None, *port.shape[1:]]) for port in ports]
        stacks = userdata.fit(found, whole, source, self.notes)
        parts = {}
        for port in ports:
            stack, batch = stacks[port.name], (port.shape or [None])[0]
            rows = len(stack) if isinstance(stack, np.ndarray) and stack.ndim else 0
            count = count or rows // (batch if isinstance(batch, int) else 1)
            if not isinstance(stack, np.ndarray) or not rows or not count or rows % count:
                raise UsageError(
                    f"{source}: the first axis of {port.name} does not divide into "
                    f"{count or 'whole'} samples"
                )
            parts[port.name] = np.split(stack, count)
        samples = [
            dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)
        ]
        return [
            self._spool.named(userdata.fit(each, ports, source, self.notes)) for each in samples
        ]

    def _test_data(self, folder: Path, side: str, ports: Sequence[Declared]) -> Tensors:
        """The `input_N.pb` or `output_N.pb` of an ONNX test_data_set folder."""
        files = [folder / f"{side}_{n}.pb" for n in range(len(ports))]
        found = len(list(folder.glob(f"{side}_*.pb")))
        if found != len(files) or not FORMATS[self.model.format].has_test_data:
            raise UsageError(
                f"{folder}: it holds no pictures, and is no test_data_set for this model, "
                f"with {found} {side}_N.pb files for {len(files)} {side}s"
            )
        for file in files:
            check_readable(file)
        try:
            values = self.framework.read_test_data(files, [port.dtype for port in ports])
        except Invalid as error:
            raise UsageError(f"{folder}: {error}") from error
        return {port.name: value for port, value in zip(ports, values, strict=True)}


def _classes(model: Model) -> int | None:
    """How many scores the first output has for a picture, if the model says."""
    shape = model.outputs[0].shape or [None]
    sides = [side for side in shape[1:] or shape if isinstance(side, int)]
    return math.prod(sides) if len(sides) == len(shape[1:] or shape) and not model.doubt else None


def _common(shapes: set[tuple[int, ...]]) -> list[int | None] | None:
    if len(set(map(len, shapes))) > 1:
        return None
    return [sides[0] if len(set(sides)) == 1 else None for sides in zip(*shapes, strict=True)]
