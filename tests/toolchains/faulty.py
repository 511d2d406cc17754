"""onnxruntime with real faults planted in it.

FAULTS in the environment maps a graph's name, or *, to FAULT or STAGE:FAULT. Without an entry, the
graph's name is itself the fault.
"""

import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from nngate.worker.adapter import Toolchain

FACTS = {"formats": ["onnx"], "preload": True, "unsupported": [r"no kernel for (?P<op>\w+)"]}

libc = ctypes.PyDLL(None)  # Calls through a PyDLL hold the GIL.


def leave_daemon():
    """A grandchild in a session of its own, which holds every descriptor of the worker."""
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            time.sleep(600)
        os._exit(0)
    subprocess.Popen(["sleep", "600"], start_new_session=True)


class Adapter(Toolchain):
    poisoned = False
    previous = None
    runs = 0

    def describe(self):
        return {"version": os.environ.get("FAULTY_VERSION", "1.0")}

    def choose(self, model):
        name = onnx.load(model, load_external_data=False).graph.name
        faults = json.loads(os.environ.get("FAULTS", "{}"))
        stage, _, self.fault = faults.get(name, faults.get("*", name)).rpartition(":")
        self.stage = stage or "run"

    def convert(self, job):
        self.choose(job.model)
        self.strike("convert")
        return job.model

    def load(self, artifact, job):
        self.choose(artifact)  # On a board, this is another process.
        self.strike("load")
        return onnxruntime.InferenceSession(artifact)

    def run(self, loaded, inputs, job):
        self.strike("run")
        began = time.perf_counter()
        outputs = loaded.run(None, inputs)
        self.runs += 1
        previous, self.previous = self.previous, outputs
        match self.fault.split("="):
            case ["shift", amount]:
                return [(output + float(amount)).astype(output.dtype) for output in outputs]
            case ["slower", share]:
                end = began + (time.perf_counter() - began) * (1 + float(share))
                while time.perf_counter() < end:
                    pass
            case ["sleep", seconds]:
                time.sleep(float(seconds))
                with open(os.environ.get("DIARY", os.devnull), "a") as diary:
                    print(json.dumps([began, job.model]), file=diary)
            case ["one-cpu"] if len(os.sched_getaffinity(0)) > 1:
                raise RuntimeError("it may use several CPUs")
            case ["tire"] if self.runs > 1:
                return [output + 1 for output in outputs]
            case ["late-segv"] if self.runs > 1:
                libc.strlen(None)
            case ["repeat-item-16"]:
                return [output[np.minimum(np.arange(len(output)), 16)] for output in outputs]
            case ["favour-first"]:
                return [outputs[0] + np.float32([2, 0, 0])]
            case ["no-outputs"]:
                return []
            case ["none"]:
                return None
            case ["previous"]:
                return previous or [np.zeros_like(output) for output in outputs]
        return outputs

    def strike(self, stage):
        if stage != self.stage:
            return
        match self.fault:
            case "segv":
                libc.strlen(None)
            case "abort":
                libc.abort()
            case "fpe":
                libc.div(1, 0)
                libc.kill(os.getpid(), 8)  # Arm does not trap on the division.
            case "exit":
                libc.exit(0)
            case "sys-exit":
                sys.exit(0)
            case "daemon-segv":
                leave_daemon()
                libc.strlen(None)
            case "hang":
                leave_daemon()
                Path(os.environ.get("HANGING", os.devnull)).write_text("hanging")
                libc.sleep(600)
            case "hog":
                kept = []
                for _ in range(400):
                    kept.append(np.ones(1 << 20))
                    time.sleep(0.002)
            case "noise":
                libc.printf(b"NNG1 native noise \xff\xfe\n")
                libc.fflush(None)
                print("python noise" * 100_000)
                sys.stdin.read()
            case "garble":
                for descriptor in range(3, 32):
                    libc.write(descriptor, b"x" * 64, 64)
            case "refuse":
                raise RuntimeError("sorry\nno kernel for Frob on this chip")
            case "refuse-another":
                raise RuntimeError("no kernel for Twiddle")
            case "error":
                print("the compiler's last words")
                raise ValueError("internal compiler error")
            case "poison":
                self.poisoned = True
            case "victim" if self.poisoned:
                libc.strlen(None)
            case "error-victim" if self.poisoned:
                raise ValueError("out of handles")
