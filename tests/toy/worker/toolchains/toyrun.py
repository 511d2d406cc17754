"""Runs toy models, and loses the sign of the factor."""

import json
from pathlib import Path

from nngate.worker.adapter import Toolchain

FACTS = {"formats": ["toy"]}


class Adapter(Toolchain):
    def describe(self):
        return {"version": "2.0"}

    def run(self, loaded, inputs, job):
        return [inputs["x"] * abs(json.loads(Path(loaded).read_text())["factor"])]
