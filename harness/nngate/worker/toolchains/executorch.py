"""ExecuTorch: it lowers an exported program to a .pte file, and runs that."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import torch
from executorch.runtime import Runtime

from nngate.worker.adapter import Findings, Job, Toolchain, Unsupported
from nngate.worker.toolchains import _executorch_lowering as lowering
from nngate.worker.toolchains._pte_inputs import dim_orders
from nngate.worker.values import Narrow, Value, type_name

FACTS = {
    "package": "executorch",
    "default_version": "1.5.1",
    "formats": ["pt2", "pte"],
    "precisions": ["fp32", "int8"],
    "preload": True,
    "device": "CPU",
    # Each release is built for one of torch, and a .pt2 may load only in the one that wrote it.
    "pins": [
        {"versions": "<1.1", "install": ["torch==2.9.1"], "framework": "torch==2.9.1"},
        {"versions": "<1.1", "python": "<3.13"},
        {"versions": "==1.1.*", "install": ["torch==2.10.0"], "framework": "torch==2.10.0"},
        {"versions": "==1.2.*", "install": ["torch==2.11.0"], "framework": "torch==2.11.0"},
        {"versions": "==1.3.*", "install": ["torch==2.12.1"], "framework": "torch==2.12.1"},
        {"versions": ">=1.4,<1.6", "install": ["torch==2.13.0"], "framework": "torch==2.13.0"},
        {"versions": "==1.6.*", "install": ["torch==2.15.0"], "framework": "torch==2.15.0"},
    ],
    "options": {"backend": "xnnpack", "threads": 0},
    "choices": {"backend": ["xnnpack", "portable"]},
    "quantiser": {"is_per_channel": "bool"},
    "unsupported": [
        r"Operator torch\._ops\.(?P<op>\w+\.\w+)\S* is not (?:in Core ATen|Aten Canonical)",
        r"Missing operator: \[\d+\] (?P<op>[\w:]+)",
        r"Missing out variants: \{'(?P<op>[\w:]+)",
        r"Unhandled dtype \w+ for (?P<op>\w+)",
    ],
}


@dataclass(frozen=True)
class _Loaded:
    path: str
    program: Any
    method: Any
    dim_orders: Sequence[Sequence[int]]


class Adapter(Toolchain):
    parallel = "own"
    _found = Findings()

    def describe(self) -> Mapping[str, str]:
        if self.options["threads"]:
            native = importlib.import_module("executorch.extension.pybindings.portable_lib")
            native._unsafe_reset_threadpool(self.options["threads"])
        version = importlib.import_module("importlib.metadata").version("executorch")
        return {"version": version, "torch": torch.__version__}

    def convert(self, job: Job) -> Any:
        self._found, path = Findings(), job.artifact(".pte")
        if job.format == "pte":
            return job.model
        content, self._found = lowering.lowered(job, self.precision, self.options)
        Path(path).write_bytes(content)
        return path

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        return self._found

    def load(self, artifact: Any, job: Job) -> Any:
        program = Runtime.get().load_program(Path(artifact))
        method = program.load_method("forward")
        return _Loaded(artifact, program, method, dim_orders(artifact, "forward"))

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        program = loaded.program
        if lowering.KEEPS_STATE in program.method_names:  # Each sample starts from the first state.
            loaded = self.load(loaded.path, job)
        results = [each for each in self.prepare(loaded, inputs, job)() if torch.is_tensor(each)]
        if lowering.CHANGED_INPUTS in program.method_names:
            (count,) = program.load_method(lowering.CHANGED_INPUTS).execute([])
            results = results[count:]
        return list(map(_array, results))

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        tensors = list(map(_tensor, inputs.values()))
        # The runtime refuses a wrong number of inputs in its own words.
        tensors[: len(loaded.dim_orders)] = map(_laid_out, tensors, loaded.dim_orders)
        return lambda: loaded.method.execute(tensors)


def _laid_out(tensor: Any, order: Sequence[int]) -> Any:
    """The runtime reads the memory in the program's order of axes, whatever the strides are."""
    if len(order) != tensor.ndim:
        return tensor
    return tensor.permute(order).contiguous().permute(np.argsort(order).tolist())


def _tensor(value: Value) -> Any:
    if isinstance(value, Narrow) and value.dtype == "bfloat16":
        return torch.from_numpy(np.array(value.codes, order="C").view(np.int16)).view(
            torch.bfloat16
        )
    if not isinstance(value, np.ndarray) or type_name(value) == "string":
        raise Unsupported(f"it takes no {type_name(value)}", type_name(value))
    return torch.from_numpy(np.array(value, order="C"))


def _array(tensor: Any) -> Value:
    if tensor.dtype == torch.bfloat16:
        return Narrow("bfloat16", tensor.contiguous().view(torch.int16).numpy().view(np.uint16))
    return np.array(tensor.contiguous().numpy())
