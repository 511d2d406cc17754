"""TensorFlow Lite for Microcontrollers, as its makers build it for this host's Python."""

from __future__ import annotations

import importlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np
from tflite_micro.python.tflite_micro import runtime

from nngate.worker.adapter import Findings, Job, Toolchain, Unsupported
from nngate.worker.toolchains._printed import printed_by
from nngate.worker.values import Value, type_name

FACTS = {
    "package": "tflite-micro",
    "default_version": "0.dev20261023182759",
    "formats": ["saved_model", "pb", "tflite"],
    "converters": {"saved_model": "tensorflow", "pb": "tensorflow"},
    "precisions": ["fp32", "int8"],
    "keeps_quantised": True,
    "preload": True,
    "device": "CPU",
    # Older builds import pkg_resources, and do not declare it.
    "pins": [{"versions": "<0.dev20261023182759", "install": ["setuptools<81"]}],
    "options": {"arena": 0},
    # It raises one error for an unknown operator and for a small arena. Only its log tells which.
    "unsupported": [
        r"Didn't find op for builtin opcode '(?P<op>\w+)'",
        r"Failed to get registration from op code (?P<op>\w+)",
        r"(?i)(?:not (?:currently |yet )?support|unsupported|only .*support|requires float"
        r"|type [!=]= (?:kTfLite|expected_type))(?:[\s\S]*?Node (?P<op>\w+) \(number)?",
    ],
    "out_of_memory": [
        r"Failed to (?:resize buffer|allocate (?:tail|temp) memory)\. Requested",
        r"Arena size is too small",
    ],
}

_SPARE = 1 << 20


@dataclass(frozen=True)
class _Loaded:
    interpreter: Any
    inputs: list[list[str]]  # The names of each.
    outputs: list[list[str]]
    quantised: bool


class Adapter(Toolchain):
    parallel = "own"

    def describe(self) -> Mapping[str, str]:
        return {"version": importlib.import_module("importlib.metadata").version("tflite-micro")}

    def load(self, artifact: Any, job: Job) -> Any:
        content = Path(artifact).read_bytes()
        # Older builds keep the schema in a module of helpers.
        schema = getattr(runtime, "flatbuffer_utils", runtime).schema_fb
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
        arena = self.options["arena"] or _ample_arena(tensors)
        try:
            interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)
        except RuntimeError as error:
            raise RuntimeError(f"with an arena of {arena} bytes: {error}") from error
        quantised = any(map(_has_a_scale, tensors))
        return _Loaded(interpreter, _names(model, "inputs"), _names(model, "outputs"), quantised)

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        report = printed_by(loaded.interpreter.print_allocations)
        total = re.search(r"Arena allocation total (\d+) bytes", report)
        return Findings(
            precisions=["int8"] * loaded.quantised,
            metrics={"arena_bytes": int(total.group(1))} if total else None,
        )

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        self.prepare(loaded, inputs, job)()
        slots = job.place(job.outputs, loaded.outputs)
        return [loaded.interpreter.get_output(n) for n in slots if n is not None]

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], object]:
        interpreter, slots = loaded.interpreter, job.place(job.inputs, loaded.inputs)
        feeds = [(value, slot) for value, slot in zip(inputs.values(), slots) if slot is not None]
        for value, slot in feeds:
            _check_fits(value, interpreter, slot)

        def infer() -> None:
            for value, slot in feeds:  # An inference may use their room in the arena.
                interpreter.set_input(value, slot)
            status = interpreter.invoke()
            if status:
                raise RuntimeError(f"invoke returned {status}")

        return infer


def _check_fits(value: Value, interpreter: Any, slot: int) -> None:
    if not isinstance(value, np.ndarray) or type_name(value) == "string":
        raise Unsupported(f"its Python interface carries no {type_name(value)}", type_name(value))
    if value.ndim and tuple(interpreter.get_input_details(slot)["shape"]) != value.shape:
        raise Unsupported("it cannot resize an input, and the file has another shape", "resizing")


def _ample_arena(tensors: Sequence[Any]) -> int:
    """Return room for all tensors at once, in the widest type, with their kernels' scratch."""
    sizes = (np.prod(each.shape, dtype=np.int64) for each in tensors if each.shape is not None)
    return min(8 * int(sum(sizes)) + 1024 * len(tensors) + _SPARE, 2**31 - 1)


def _has_a_scale(tensor: Any) -> bool:
    return bool(tensor.quantization and np.any(tensor.quantization.scale))


def _names(model: Any, side: str) -> list[list[str]]:
    """Return the names of each input or output: the signature's, then its own."""
    graph = model.subgraphs[0]
    keys = [
        (each.tensorIndex, each.name)
        for signature in (model.signatureDefs or ())[:1]
        for each in getattr(signature, side) or ()
    ]
    numbers = getattr(graph, side)
    return [
        [name.decode() for index, name in (*keys, (n, graph.tensors[n].name or b"")) if index == n]
        for n in (() if numbers is None else numbers)
    ]
