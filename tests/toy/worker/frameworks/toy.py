"""The toy framework's worker."""

import json
from pathlib import Path

FACTS = {"formats": ["toy"]}


class Adapter:
    def describe(self):
        return {"version": "1.0"}

    def write(self, factor, folder):
        path = Path(folder, "model.toy")
        path.write_text(json.dumps({"factor": factor}))
        return self.open(str(path))

    def open(self, path, **_):
        port = {"dtype": "float32", "shape": [4]}
        return {
            "path": path,
            "format": "toy",
            "inputs": [{"name": "x", **port}],
            "outputs": [{"name": "y", **port}],
            "ops": ["Scale"],
            "types": ["float32"],
        }

    def evaluate(self, model, inputs, outputs):
        return [inputs["x"] * json.loads(Path(model).read_text())["factor"]]
