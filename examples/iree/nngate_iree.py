"""IREE as an nngate toolchain: it compiles ONNX for the CPU, and runs that on its own runtime."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np

from nngate.worker.adapter import Job, Toolchain, Unsupported
from nngate.worker.values import Value, type_name

# The host reads this as text, and makes an environment with the release that is asked for.
FACTS = {
    "package": "iree-base-compiler",
    "default_version": "3.14.0",
    "formats": ["onnx"],
    "own_formats": {"vmfb": {"suffixes": [".vmfb"]}},  # `nngate check` then takes such files too.
    "preload": True,
    "pins": [{"install": ["iree-base-runtime==3.14.0", "onnx"]}],
    "options": {"cpu": "host"},
    "unsupported": [r"failed to legalize operation 'torch.operator'[\s\S]*?\"onnx\.(?P<op>\w+)\""],
}


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        return {"version": version("iree-base-compiler"), "runtime": version("iree-base-runtime")}

    def convert(self, job: Job) -> str:
        imported = os.path.join(job.folder, "model.mlir")
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
        subprocess.run([*importer, job.model, "-o", imported], check=True)
        iree.compiler.compile_file(
            imported,
            output_file=job.artifact(".vmfb"),
            target_backends=["llvm-cpu"],
            extra_args=[f"--iree-llvmcpu-target-cpu={self.options['cpu']}"],
        )
        return job.artifact(".vmfb")

    def load(self, artifact: str, job: Job) -> Any:
        module = iree.runtime.load_vm_flatbuffer_file(artifact, driver="local-task")
        # The entry point is named after the graph. The others are its variants and its set-up.
        names = module.vm_module.function_names
        return module[next(name for name in names if "$" not in name and name[:2] != "__")]

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        results = self.prepare(loaded, inputs, job)()
        return [each.to_host() for each in (results if isinstance(results, tuple) else [results])]

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], Any]:
        for value in inputs.values():
            if not isinstance(value, np.ndarray) or type_name(value) == "string":
                raise Unsupported(f"it takes no {type_name(value)}", type_name(value))
        return lambda: loaded(*inputs.values())
