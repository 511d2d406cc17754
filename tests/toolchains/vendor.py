"""A vendor's command line on onnxruntime: `compile MODEL ARTIFACT`, `run ARTIFACT IN OUT`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime

if sys.argv[1] == "compile":
    shutil.copy(sys.argv[2], sys.argv[3])
else:
    session = onnxruntime.InferenceSession(sys.argv[2])
    inputs, outputs = map(Path, sys.argv[3:5])
    raw = "--raw" in sys.argv
    feeds = {
        port.name: np.fromfile(inputs / f"{n}.bin", np.float32).reshape(port.shape)
        if raw
        else np.load(inputs / f"{n}.npy")
        for n, port in enumerate(session.get_inputs())
    }
    for n, output in enumerate(session.run(None, feeds)):
        if raw:
            output.tofile(outputs / f"{n}.bin")
        else:
            np.save(outputs / f"{n}.npy", output)
