"""Asks a framework's worker for exact runs and control runs of a model, and caches them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nngate import cache
from nngate.cases.built import Model, Tensors, Trial
from nngate.config import tools
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, one_line
from nngate.formats.registry import FORMATS
from nngate.frameworks.base import Framework
from nngate.frameworks.building import code_digest
from nngate.frameworks.pool import Frameworks
from nngate.oracles.oracle import Gap
from nngate.resources.scratch import Scratch
from nngate.worker import wire
from nngate.worker.scheme import Scheme
from nngate.worker.spool import Spool
from nngate.worker.values import Value


class Runs:
    """The runs of one trial's model. Each method raises Gap if the model cannot be run so."""

    def __init__(
        self, frameworks: Frameworks, scratch: Scratch, source: Tool, trial: Trial
    ) -> None:
        """`source` is the framework that the model comes from."""
        self._frameworks, self._scratch, self._source = frameworks, scratch, source
        self.trial = trial
        self._ranges: dict[str, Any] = {}

    def exact(self, inputs: Tensors, count: int, half: str) -> tuple[list[Tensors], Tensors]:
        """The exact outputs and those of `count` sound ways to round, and each output's step."""
        answer = self._answer("exact_runs", inputs, count=count, half=half)
        return answer["runs"], answer["steps"]

    def control(self, inputs: Tensors, count: int, how: Scheme | str) -> list[Tensors]:
        """The outputs with no rounding, then those of `count` controls.

        `how` is a scheme for int8, or a half type, or empty for the model's own half types.
        """
        return list(self._answer("control_runs", inputs, how, count=count)["runs"])

    def with_ties(
        self, inputs: Tensors, claimed: Tensors, how: Scheme | str | None
    ) -> list[Tensors]:
        """The outputs as they are, then with near ties as `claimed` has them. Empty if none is."""
        theirs = [claimed[port.name] for port in self._model.outputs]
        try:
            return list(self._asked("with_ties", inputs, how, claimed=theirs)["runs"])
        except Invalid as error:
            raise Gap(str(error)) from error

    def weakest_nodes(self, inputs: Tensors, how: Scheme | str) -> list[str]:
        return list(self._answer("weakest_nodes", inputs, how)["nodes"])

    @cached_property
    def framework(self) -> Framework:
        """The default release of the framework that computes the runs."""
        own = FORMATS[self.trial.model.format]
        if not own.computed_as:
            raise Gap("it is compiled, so its graph cannot be run")
        return self._frameworks.get(
            tools.reader(FORMATS[own.computed_as].reader, self._source.root)
        )

    def _answer(
        self, method: str, inputs: Tensors, how: Scheme | str | None = None, **arguments: Any
    ) -> dict[str, Any]:
        compute = partial(self._asked, method, inputs, how, **arguments)
        scheme = [asdict(how), self._calibration_digest] if isinstance(how, Scheme) else how
        return self._cached([method, self._digest([inputs]), scheme, arguments], compute)

    def _asked(
        self, method: str, inputs: Tensors, how: Scheme | str | None, **arguments: Any
    ) -> dict[str, Any]:
        more = {} if how is None else {"how": self._described(how)}
        given = {"model": str(self._model.path), "inputs": self._fed(inputs), **arguments}
        answer = dict(self.framework.ask(method, **given, **more))
        names = [port.name for port in self._model.outputs]
        if "steps" in answer:
            answer["steps"] = dict(zip(names, answer["steps"], strict=True))
        answer["runs"] = [dict(zip(names, run, strict=True)) for run in answer.get("runs", ())]
        return answer

    def _described(self, how: Scheme | str) -> dict[str, Any]:
        if not isinstance(how, Scheme):
            return {"half": how}
        scheme = asdict(how)

        def calibrate() -> dict[str, Any]:
            with self._scratch.folder() as folder:
                samples = Spool(str(folder)).extend(map(self._fed, self._calibration))
                given = {"model": str(self._model.path), "samples": samples.as_data()}
                return {"ranges": self.framework.ask("calibrate", **given, scheme=scheme)}

        key = cache.digest(how.calibration, how.percentile, bool(how.smoothing))
        if key not in self._ranges:
            self._ranges[key] = self._cached([key, self._calibration_digest], calibrate)["ranges"]
        return {"scheme": scheme, "ranges": self._ranges[key]}

    def _cached(self, key: object, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        def computed() -> dict[str, Any]:
            try:
                return compute()
            except Invalid as error:
                return {"gap": one_line(str(error).partition(": ")[2] or error, 200)}

        def fill(folder: Path) -> None:
            (folder / "runs.bin").write_bytes(wire.encode(computed()))

        if self.trial.passing:
            answer = computed()
        else:
            folder = cache.folder("references", f"runs-{cache.digest(self._identity, key)}", fill)
            answer = wire.decode((folder / "runs.bin").read_bytes())
        if "gap" in answer:
            raise Gap(answer["gap"])
        return answer

    @cached_property
    def _identity(self) -> list[str]:
        model, framework = self.trial.model, self.framework
        files = [model.path, *(model.path.parent / name for name in model.sidecars)]
        code = code_digest("arithmetic/*.py", *framework.worker_files)
        ports = [port.name for port in (*model.inputs, *model.outputs)]
        return [cache.content_digest(*files), code, framework.tool.label, *ports, *self._exporter]

    @property
    def _exporter(self) -> list[str]:
        format = self.trial.model.format
        return [self._source.label] * (FORMATS[format].computed_as != format)

    @cached_property
    def _model(self) -> Model:
        """The model, in the format that its runs are computed in."""
        format = FORMATS[self.trial.model.format].computed_as
        try:
            return self._frameworks.get(self._source).in_format(self.trial, format).model
        except Lost as error:
            raise Gap(str(error)) from error

    @property
    def _calibration(self) -> Sequence[Tensors]:
        return self.trial.calibration or [sample.inputs for sample in self.trial.samples]

    @cached_property
    def _calibration_digest(self) -> str:
        return self._digest(self._calibration)

    def _digest(self, samples: Sequence[Tensors]) -> str:
        summed = hashlib.sha256()
        for piece in (p for inputs in samples for p in wire.pieces(self._normalised(inputs))):
            summed.update(piece)
        return summed.hexdigest()

    def _fed(self, inputs: Tensors) -> list[Value]:
        values = self._normalised(inputs)
        return [values[port.name] for port in self._model.inputs]

    def _normalised(self, inputs: Tensors) -> Mapping[str, Value]:
        """The inputs that the graph takes, where the converter is given raw pixels."""
        values: dict[str, Any] = dict(inputs)
        for name, how in self.trial.normalise.items():
            pixels = np.moveaxis(values[name], how.axis, -1)
            scaled = np.asarray((pixels - how.mean) / how.scale, pixels.dtype)
            values[name] = np.ascontiguousarray(np.moveaxis(scaled, -1, how.axis))
        return values
