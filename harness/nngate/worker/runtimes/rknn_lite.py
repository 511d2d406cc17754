"""rknn-toolkit-lite2, which runs a .rknn on a Rockchip board's NPU."""

from __future__ import annotations

import importlib
from typing import Any, Mapping, Sequence

from rknnlite.api import RKNNLite

from nngate.worker.adapter import Job, Toolchain
from nngate.worker.rockchip import inferred
from nngate.worker.values import Value

FACTS = {"package": "rknn-toolkit-lite2", "formats": ["rknn"], "preload": True}


class Adapter(Toolchain):
    _runtime: Any = None

    def describe(self) -> Mapping[str, str]:
        try:
            found = importlib.import_module("importlib.metadata").version("rknn-toolkit-lite2")
        except ImportError:  # Python 3.7.
            found = (
                importlib.import_module("pkg_resources")
                .get_distribution("rknn-toolkit-lite2")
                .version
            )
        return {"version": found}

    def load(self, artifact: Any, job: Job) -> Any:
        if self._runtime:  # The NPU's memory is not freed with the object.
            self._runtime.release()
        runtime, self._runtime = RKNNLite(), None
        if runtime.load_rknn(artifact) != 0:  # It also returns 0 for an invalid file.
            raise RuntimeError("load_rknn failed")
        cores = self.options["cores"].upper().replace(",", "_")
        code = runtime.init_runtime(core_mask=getattr(RKNNLite, f"NPU_CORE_{cores}"))
        if code != 0:
            raise RuntimeError(
                f"init_runtime returned {code}: it needs a Rockchip NPU of the platform "
                f"{self.options['platform']}, its driver, and librknnrt.so"
            )
        self._runtime = runtime
        return runtime

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        outputs = inferred(loaded, inputs, job)
        if outputs is None:
            raise RuntimeError("inference returned None")
        return outputs
