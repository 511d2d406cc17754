"""The samples that nngate makes for a user's model: seeded ones, and the steps of a sequence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from nngate.cases import userdata
from nngate.cases.built import Declared, Model, Sample, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.errors import Lost, UsageError
from nngate.frameworks.base import Framework
from nngate.kinds.file.seeding import Seeding, seedings
from nngate.kinds.file.steps import DEFAULT_STEPS, Steps, state_pairs
from nngate.oracles.oracle import Rejected
from nngate.resources.scratch import Scratch
from nngate.worker.spool import Spool

_ENOUGH_VALUES, _MOST_EXTRA = 256, 15


class SeededData:
    def __init__(
        self, scratch: Scratch, framework: Framework, case: FileCase, model: Model
    ) -> None:
        self.framework, self.model, self._case, self._scratch = framework, model, case, scratch
        self.is_all = bool(model.inputs) and not (case.inputs or case.labelled)
        self.settled = not self.is_all  # Whether no other way to seed will be tried.
        self.pairs = state_pairs(case.states, model)
        self._shape_sets = userdata.shape_sets(case.shapes)
        # The inputs, for each set of shapes.
        self.ports = [userdata.narrowed(model.inputs, each) for each in self._shape_sets]
        self._ways: list[Sequence[Seeding]] = []  # Those that were tried. The last is in use.
        self._check_options()

    def try_another(self) -> None:
        """Take the next way to seed. If there is none, settle on the first."""
        way = next(self._more_ways, None)
        self.settled = way is None
        self._ways.append(way or self._ways[0])

    def samples(self, given: Sequence[Sample], notes: list[str]) -> list[Sample]:
        """All the samples. The `given` ones are the first steps, if there is a state."""
        if given:
            return self._continued(given, notes)
        if not self._ways:
            self._ways.append(next(self._more_ways))
        found: list[Sample] = []
        for shapes, seeding in zip(self._shape_sets, self._ways[-1], strict=True):
            notes += seeding.notes
            own = self._sequences(seeding) if self.pairs else self._independent(seeding)
            named = " ".join(shapes) * (len(self._shape_sets) > 1)
            found += (_within(named, sample) for sample in own)
        return sorted(found, key=lambda sample: sample.extra)

    @cached_property
    def _more_ways(self) -> Iterator[Sequence[Seeding]]:
        return zip(*map(self._seedings, self.ports), strict=False)

    def _seedings(self, ports: Sequence[Declared]) -> Iterator[Seeding]:
        return seedings(self.framework, self.model, self._case, ports, list(self.pairs))

    def _independent(self, seeding: Seeding) -> Iterator[Sample]:
        drawing, shapes, asked = seeding.drawing, seeding.shapes, self._case.samples
        past = seeding.open.past_in(seeding.sizes)
        for number in range(asked or 1 + self._extra(seeding)):
            inputs = self._stored(drawing.sample(shapes, number, past, padded=number % 2 == 1))
            name = drawing.name_of(shapes, number) if number or asked > 1 else ""
            yield Sample(inputs, name=name, extra=bool(number and not asked))

    def _extra(self, seeding: Seeding) -> int:
        """How many samples follow the first. A quantised model needs values for a mean error."""
        sizes = [
            math.prod(s if isinstance(s, int) else 16 for s in p.shape or ())
            for p in self.model.outputs
        ]
        enough = min(_ENOUGH_VALUES // max(*sizes, 1), _MOST_EXTRA) * self.model.quantised
        return max(enough, seeding.drawing.has_more_to_show(seeding.shapes))

    def _sequences(self, seeding: Seeding) -> Iterator[Sample]:
        count = self._case.samples or 1
        for number in range(count):
            steps = self._steps.sequence((), seeding, self._case.steps or DEFAULT_STEPS, number)
            yield from (_within(f"seed {number + 1}" * (count > 1), step) for step in steps)

    def _continued(self, given: Sequence[Sample], notes: list[str]) -> list[Sample]:
        case, first = self._case, given[0].inputs
        count = case.steps or (len(given) if given[1:] or case.expected else DEFAULT_STEPS)
        if count < len(given) or (case.expected and count > len(given)):
            raise UsageError(f"--steps {count}: the data that is given has {len(given)} steps")
        if any(name in sample.inputs for sample in given[1:] for name in self.pairs):
            notes.append(
                "after the first step, the state is fed back, and the given one is not used"
            )
        if count > len(given):
            notes.append(f"after step {len(given)}, the inputs are seeded")
        ports = [
            replace(p, shape=list(getattr(first[p.name], "shape", ()))) if p.name in first else p
            for p in _with_sizes_of(first, self.ports[0])
        ]
        return list(self._steps.sequence(given, next(self._seedings(ports)), count))

    @cached_property
    def _steps(self) -> Steps:
        def outputs_of(sample: Sample) -> Tensors:
            try:
                return self.framework.oracles()[0].outputs(Trial(self.model, (sample,)))[0]
            except Lost as error:
                advice = "give each step's --inputs, with --expected"
                kind = Rejected if isinstance(error, Rejected) else Lost
                raise kind(f"at {sample.name}, {error}; {advice}") from error

        return Steps(self.model, self.pairs, outputs_of, self._stored)

    @cached_property
    def _spool(self) -> Spool:
        return Spool(str(self._scratch.new_folder()))

    def _stored(self, inputs: Tensors) -> Tensors:
        return self._spool.named(inputs)

    def _check_options(self) -> None:
        case = self._case
        if case.steps and not case.states:
            raise UsageError("--steps needs --state, which says what is fed back")
        if case.states and (case.labelled or case.preprocessing.by_converter):
            raise UsageError("--state goes with neither --labelled nor --preprocess converter")
        seeds_later = case.states and not case.expected
        for option, given in (
            ("--samples", case.samples),
            ("--range", case.ranges and not seeds_later),
            ("a second --shape for one name", self._shape_sets[1:]),
        ):
            if given and not self.is_all:
                raise UsageError(f"{option} is for seeded inputs, and {case.id} gets none")


def _within(whole: str, sample: Sample) -> Sample:
    return replace(sample, name=", ".join(filter(None, [whole, sample.name])))


def _with_sizes_of(inputs: Tensors, ports: Sequence[Declared]) -> list[Declared]:
    """The inputs, with the sizes that `inputs` give to the dimensions that have names."""
    sizes = {
        side: size
        for port in ports
        for side, size in zip(
            port.shape or (), getattr(inputs.get(port.name), "shape", ()), strict=False
        )
        if isinstance(side, str)
    }
    return [
        replace(
            p, shape=p.shape and [sizes.get(s, s) if isinstance(s, str) else s for s in p.shape]
        )
        for p in ports
    ]
