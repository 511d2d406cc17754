"""Calls a user's own measure, in nngate's Python but not in its process."""

from __future__ import annotations

import functools
import inspect
import os
import platform
import runpy
import sys
from typing import Any

import numpy as np

from nngate.worker.names import suggestion

FACTS = {"formats": ["onnx"]}


class Adapter:
    def describe(self) -> dict[str, str]:
        return {"version": platform.python_version()}

    def call(self, file: str, name: str, expected: Any, actual: Any, inputs: Any) -> Any:
        """Return a bool or a float."""
        function = _function(file, name)
        wants_inputs = "inputs" in inspect.signature(function).parameters
        try:
            answer = function(expected, actual, **({"inputs": inputs} if wants_inputs else {}))
        except AssertionError:
            return False
        except Exception as error:
            raise ValueError(f"it raises {type(error).__name__}: {error}") from error
        value = np.asarray(answer)
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise ValueError(f"it returns a {type(answer).__name__}, and not a bool or a number")
        return bool(value.item()) if value.dtype == bool else float(value.item())


@functools.lru_cache(maxsize=None)
def _function(file: str, name: str) -> Any:
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(file))
    try:
        known = runpy.run_path(file)
    except (Exception, SystemExit) as error:
        raise ValueError(f"its file fails: {type(error).__name__}: {error}") from error
    if not callable(known.get(name)):
        raise ValueError(f"its file has no function {name!r}{suggestion(name, known)}")
    return known[name]
