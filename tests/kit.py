"""A user's project in a temporary folder, driven through the real command line."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import numpy as np
import onnx
import onnx.parser
import psutil

CHECKOUT = Path(__file__).parents[1]
TOOLCHAINS = Path(__file__).parent / "toolchains"
FAULTY = f"[toolchains.faulty]\nadapter = {json.dumps(str(TOOLCHAINS / 'faulty.py'))}\n"
PLANTED = f"[toolchains.planted]\nadapter = {json.dumps(str(TOOLCHAINS / 'planted.py'))}\n"
WRONG = "--toolchain=wrong"
NNGATE = [sys.executable, "-m", "nngate"]
AS_A_FUNCTION = f'nngate() {{ {shlex.join(NNGATE)} "$@"; }}'  # For a shell.
X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
HOSTILE = "</script><script>alert(1)</script><img src=x> ``` ]]> ../../x\x1b[2J\x07"
TINY_MODEL = """
    from nngate import model

    @model("tiny")
    def tiny(g):
        x = g.relu(g.batch_norm(g.conv(g.image("image", 8), 4, 3)))
        g.output("y", g.dense(g.global_average_pool(x), 5))
"""


def cases(*names):
    return [word for name in names for word in ("--case", f"spec/test_{name}")]


def command_table(name, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join([f"[toolchains.{name}]", 'kind = "command"', *lines, ""])


def buried_pad_maxpool(project):
    """Fifty nodes. From 1.20.0 to 1.31.1, onnxruntime's fusion of two of them forgets the zeros."""
    steps = ["Conv({0}, w)", "Tanh({0})", "Add({0}, x)", "Sub({0}, one)"] * 12
    steps[28:28] = ["Pad({0}, pads)", "MaxPool<kernel_shape=[3,3]>({0})"]
    names = ["x", *(f"t{n}" for n in range(1, len(steps))), "y"]
    body = " ".join(f"{names[n + 1]} = {step.format(names[n])}" for n, step in enumerate(steps))
    weights = "float[2,2,1,1] w = {0.9, 0.1, -0.2, 0.8}, float one = {1}"
    return project.model(
        "buried",
        f"(float[1,2,8,8] x) => (float[1,2,8,8] y) <{weights}, int64[8] pads = "
        f"{{0,0,1,1,0,0,1,1}}> {{ {body} }}",
    )


def hostile_model(project):
    """The arguments of `check` for a model whose names are markup, shell and paths."""
    model = onnx.load(project.root / project.model("plain"))
    model.graph.node[0].output[0] = model.graph.output[0].name = HOSTILE
    name = "=a <b>$(touch it) '@team|.onnx"
    onnx.save(model, project.root / name)
    return [name, *project.data(expected={HOSTILE: -X})]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def heed_signals():
    """A shell's background job ignores Ctrl-C, and nohup a hangup. Their children would too."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    folder: Path
    results: list

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def about(self):
        return json.loads((self.folder / "run.json").read_text())

    @property
    def only(self):
        assert len(self.results) == 1, self.text
        return self.results[0]

    def __getitem__(self, case):
        names = (case, f"spec/test_{case}", f"{case}.onnx")
        (result,) = [result for result in self.results if result["case"] in names]
        return result

    def on(self, toolchain):
        (result,) = [
            r
            for r in self.results
            if r["toolchain"].partition("==")[0] == toolchain or r["toolchain"] == toolchain
        ]
        return result

    def column(self, field):
        return [result[field] for result in self.results]

    @property
    def statuses(self):
        """By the last part of each case's name."""
        return {Path(result["case"]).stem: result["status"] for result in self.results}

    def refusal(self):
        """The one line of a usage error."""
        assert self.code == 4, self.text
        (line,) = self.text.strip().splitlines()
        return line


class Workspace:
    def __init__(self, root, cache):
        self.root, self.cache = root, Path(cache)
        self.mark = uuid.uuid4().hex
        self._started = {}  # When each command began, by its process id.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        self.env = {**inherited, "NNGATE_CACHE_DIR": str(cache), "NNGATE_TEST_MARK": self.mark}
        # Each command starts sooner with bytecode, and without a pool of threads for NumPy.
        self.env |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "OPENBLAS_NUM_THREADS": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    def settings(self, *parts):
        """With onnxruntime as the only row of the matrix, so that no test needs TensorFlow."""
        row = "[[matrix]]\nframework = 'onnx'\ntoolchain = 'onnxruntime'"
        self.write("nngate.toml", "\n".join(map(dedent, (row, *parts))))

    def model(
        self, name, text="(float[2,3] x) => (float[2,3] y) { y = Neg(x) }", opset=17, **saving
    ):
        """Save a graph in ONNX's text form. The faulty toolchain takes its name for the fault."""
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
        model.graph.name = name
        onnx.save(model, self.root / f"{name}.onnx", **saving)
        return f"{name}.onnx"

    def data(self, inputs=None, expected=None):
        np.savez(self.root / "in.npz", **(inputs or {"x": X}))
        np.savez(self.root / "out.npz", **(expected or {"y": -X}))
        return ["--inputs", "in.npz", "--expected", "out.npz"]

    def start(self, *arguments, program=NNGATE, faults=None, env=None):
        planted = {f"test_{k}" if k != "*" else k: v for k, v in (faults or {}).items()}
        began = time.time_ns()
        process = subprocess.Popen(
            [*program, *map(str, arguments)],
            cwd=self.root,
            env={**self.env, "FAULTS": json.dumps(planted), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=heed_signals,
        )
        self._started[process.pid] = began
        return process

    def finish(self, process, out="nngate-results"):
        """Wait for a command. Its results are empty unless it wrote results.jsonl itself."""
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
        self._ended = time.perf_counter()
        lines = self.root / out / "results.jsonl"
        fresh = lines.exists() and lines.stat().st_mtime_ns > self._started[process.pid]
        results = list(map(json.loads, lines.read_text().splitlines())) if fresh else []
        return Run(process.returncode, stdout, stderr, self.root / out, results)

    def nngate(self, *arguments, **how):
        return self.finish(self.start(*arguments, **how))

    def timed(self, *arguments, **how):
        """The run and its seconds, of which reading the results back is no part."""
        began = time.perf_counter()
        run = self.nngate(*arguments, **how)
        return run, self._ended - began

    def pytest(self, *arguments, **how):
        return self.nngate(*arguments, program=[sys.executable, "-m", "pytest"], **how)

    def faulty(self, *arguments, **how):
        """`nngate run` on the faulty toolchain."""
        return self.nngate("run", "--toolchain", "faulty", "--no-backtrace", *arguments, **how)

    def survivors(self):
        """The live processes that descend from this workspace's commands."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("NNGATE_TEST_MARK") == self.mark:
                    found.append(process)
        return found
