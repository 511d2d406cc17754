"""Vela, the compiler for Arm's Ethos-U NPUs. It has no simulator, so no model is run."""

from __future__ import annotations

import csv
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any, Iterator, Mapping

from ethosu.vela import __version__, vela
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model

from nngate.worker.adapter import Findings, Job, Toolchain, Unavailable, Unsupported
from nngate.worker.toolchains._printed import Failed, run_apart

FACTS = {
    "package": "ethos-u-vela",
    "default_version": "5.2.0",
    "formats": ["saved_model", "pb", "tflite"],
    "converters": {"saved_model": "tensorflow", "pb": "tensorflow"},
    "converter_options": {"integer_ends": True},
    "precisions": ["int8"],
    "runs": False,
    "keeps_quantised": True,
    "preload": True,
    "pins": [
        {"versions": "<4.1", "install": ["numpy<2"], "python": "<3.12"},
        {"versions": "<3.10", "install": ["setuptools<81"]},  # They import pkg_resources.
    ],
    "options": {
        "accelerator": "ethos-u55-128",
        "optimise": "performance",
        "config": "",
        "system_config": "",
        "memory_mode": "",
        "arguments": [],
    },
    "choices": {
        "accelerator": [
            "ethos-u55-32",
            "ethos-u55-64",
            "ethos-u55-128",
            "ethos-u55-256",
            "ethos-u65-256",
            "ethos-u65-512",
            "ethos-u85-128",
            "ethos-u85-256",
            "ethos-u85-512",
            "ethos-u85-1024",
            "ethos-u85-2048",
        ],
        "optimise": ["performance", "size"],
    },
    "paths": ["config"],
}

_ON_THE_NPU = "ethos-u"
_ARMS_CONFIG = "Arm/vela.ini"  # It comes with Vela.
_BUILTINS = {number: name for name, number in vars(BuiltinOperator).items() if name.isupper()}
# The words for a fallback in the compiler of release 5, and in the one before it.
_WARNINGS = (
    r"^Warning \(supported operators\) operator: ?(?P<op>\w+),? ofm: ?'(?P<name>.*)'\n"
    r"(?P<why>(?:(?!Warning|Network summary).+\n)*)",
    r"^Warning: .*?(?P<op>\w+) '(?P<name>.*)'.*(?:CPU|NPU).*\n(?P<why>(?: +.+\n)*)",
)
_WRONG_SETTING = re.compile(r"^(?:.*: error: |Error: )(.*(?:argument|option|[Cc]onfig).*)", re.M)
_NO_REASON, _MOST_REASONS = "Vela gives no reason", 40


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        return {"version": __version__, "device": self.options["accelerator"]}

    def convert(self, job: Job) -> Any:
        folder, model = Path(job.folder, "vela"), Path(job.folder, "given.tflite")
        shutil.copyfile(job.model, model)  # Vela names its files after the model.
        arguments = [str(model), *self._flags(), "--output-dir", str(folder)]
        said = _compile(arguments)
        compiled, summaries = folder / "given_vela.tflite", list(folder.glob("*_summary_*.csv"))
        if not (compiled.exists() and summaries):
            raise RuntimeError("vela exited with code 0, and wrote no model or no summary")
        ops = _operators(compiled.read_bytes())
        on_cpu = [(op, name) for op, name in ops if op != _ON_THE_NPU]
        on_cpu.sort(key=lambda each: each[0].endswith("QUANTIZE"))  # These only follow the others.
        reasons = list(dict.fromkeys(_reasons(on_cpu, said)))
        if len(on_cpu) == len(ops):
            why = f": {reasons[0]}" if reasons else ""
            raise Unsupported(f"nothing of it runs on the NPU{why}", "all")
        _check_shapes(model.read_bytes(), job)
        self._found = Findings(
            cpu_ops=sorted(op for op, _ in on_cpu),
            notes=reasons[:_MOST_REASONS],
            estimates=_estimates(summaries[0]),
        )
        return shutil.move(str(compiled), job.artifact(".vela.tflite"))

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        return self._found

    def _flags(self) -> list[str]:
        options = self.options
        named = options["system_config"] or options["memory_mode"]
        values = {
            "--accelerator-config": options["accelerator"],
            "--optimise": options["optimise"].capitalize(),
            "--config": options["config"] or (_ARMS_CONFIG if named else ""),
            "--system-config": options["system_config"],
            "--memory-mode": options["memory_mode"],
        }
        given = [word for flag, value in values.items() if value for word in (flag, value)]
        # Not --show-cpu-operations: with it, 5.2.0 fails on some models that it can compile.
        return [*given, *map(str, options["arguments"])]


def _compile(arguments: list[str]) -> str:
    try:
        return run_apart("vela", lambda: vela.main(arguments))
    except Failed as failure:
        wrong = _WRONG_SETTING.search(failure.printed)
        if wrong:
            raise Unavailable(f"Vela refuses its settings: {wrong[1]}") from failure
        raise


def _check_shapes(content: bytes, job: Job) -> None:
    """Vela compiles the sizes that the file holds. Its figures say nothing of others."""
    graph = Model.GetRootAs(content, 0).Subgraphs(0)
    tensors = [graph.Tensors(graph.Inputs(n)) for n in range(graph.InputsLength())]
    held = Counter(tuple(map(each.Shape, range(each.ShapeLength()))) for each in tensors)
    # A converter may leave an input out, or give a scalar one axis.
    asked = Counter(tuple(port.shape or ()) for port in job.inputs)
    for shape in (each for each in held - asked if each != (1,) or () not in asked):
        why = f"the .tflite has an input of {list(shape)}, and the test has {job.input_sizes}"
        raise Unsupported(f"it cannot resize an input: {why}", "resizing")


def _operators(content: bytes) -> list[tuple[str, str]]:
    """Return each operator of the compiled model, with the name of its first output."""
    model, found = Model.GetRootAs(content, 0), []
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for op in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(op.OpcodeIndex())
            builtin = _BUILTINS.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))
            kind = (code.CustomCode() or b"").decode(errors="replace") or builtin or "unknown"
            name = graph.Tensors(op.Outputs(0)).Name() if op.OutputsLength() else b""
            found.append((kind, (name or b"").decode(errors="replace")))
    return found


def _reasons(on_cpu: list[tuple[str, str]], said: str) -> Iterator[str]:
    warnings = [match for each in _WARNINGS for match in re.finditer(each, said, re.MULTILINE)]
    for op, name in on_cpu:
        # A tensor between the NPU and the CPU may get a longer name.
        own = [each for each in warnings if each["name"] == name] or [
            each for each in warnings if each["op"] == op and name.startswith(each["name"])
        ]
        why = re.sub(r"^(Reason:|-) ", "", " ".join(own[0]["why"].split())) if own else ""
        yield f"{op} {name[:60]!r} is on the CPU. " + (f"Vela: {why}" if why else _NO_REASON)


def _estimates(summary: Path) -> dict[str, float]:
    with summary.open(newline="") as file:
        row = next(csv.DictReader(file))

    def size(*memories: str) -> float:
        return round(1024 * sum(float(row[f"{each}_memory_used"]) for each in memories))

    return {
        "cycles": round(float(row["cycles_total"])),
        "sram_bytes": size("sram"),
        "dram_bytes": size("dram"),
        "flash_bytes": size("on_chip_flash", "off_chip_flash"),
    }
