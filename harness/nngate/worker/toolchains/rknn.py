"""Rockchip's rknn-toolkit2 and its simulator, which runs only the build that is in memory."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import re
import sys
from dataclasses import dataclass, replace
from typing import Any, Iterator, Mapping, Sequence

import numpy as np
import onnxruntime  # noqa: F401 (the toolkit imports it for each fresh worker, unless it is preloaded)
from rknn.api import RKNN

from nngate.worker.adapter import Findings, Job, Toolchain, Unavailable, Unsupported
from nngate.worker.names import without_zero
from nngate.worker.rockchip import as_declared
from nngate.worker.toolchains import _rknn_quantiser
from nngate.worker.values import Value

FACTS = {
    "package": "rknn-toolkit2",
    "default_version": "2.5.0",
    "formats": ["onnx", "pb", "tflite", "rknn"],
    "precisions": ["fp16", "int8"],
    "normalises": True,
    "keeps_quantised": True,
    "preload": True,
    "notice": "rknn-toolkit2 is proprietary: Rockchip's licence covers work with its products only",
    # Its declared dependencies would not resolve, or would bring a 5 GB CUDA build of torch.
    "no_deps": True,
    "pins": [
        {
            "python": "<3.12",
            "install": [
                "numpy==1.26.4",
                "protobuf==4.25.4",
                "onnx==1.18.0",
                "onnxruntime==1.22.1",
                "setuptools==80.9.0",
                "torch==2.13.0",
                "opencv-python-headless",
                "psutil",
                "ruamel.yaml",
                "scipy",
                "tqdm",
                "fast-histogram",
                "tensorflow-cpu==2.15.1",
            ],
        }
    ],
    "runtime": "rknn_lite",
    "device": "simulator",
    "options": {"platform": "rk3588", "config": {}, "cores": "auto", "layout": "auto"},
    "choices": {
        "cores": ["auto", "0", "1", "2", "0,1", "0,1,2", "all"],
        "layout": ["auto", "nchw", "nhwc"],
    },
    "quantiser": {
        "quantized_dtype": ["w8a8", "w8a16", "w16a16i_dfp", "w4a16"],
        "quantized_algorithm": ["normal", "mmse", "kl_divergence", "gdq"],
        "quantized_method": [
            "channel",
            "layer",
            "group32",
            "group64",
            "group96",
            "group128",
            "group160",
            "group192",
            "group224",
            "group256",
        ],
        "auto_hybrid": "bool",
        "auto_hybrid_cos_thresh": "fraction",
        "auto_hybrid_euc_thresh": "number",
        "custom_quantize_layers": "names",
    },
    "unsupported": [
        r"No lowering found for: .*node type = (?P<op>\w+)",
        r"Unsupport onnx (?P<op>opset \d+)",
        r"Not support input data type '(?P<op>\w+)'",
        r"Unsupport inputs\[\d+\]\.dtype: (?P<op>\w+)",
        r"(?P<op>\w+)\('[^']*'\) (?:need to be constant|will cause the graph to be a dynamic)",
        r"The Op of '(?P<op>\w+)' is not supported",
        r"of type (?P<op>\w+) is in Training mode",
        r"The input shape .* is not support",
        r"Could not find an implementation for (?P<op>\w+)",
        # The runtime on a board only logs these.
        r"(?i)unsupport cpu (?P<op>\w+) op",
        r"Unsupport (?:CPU op:|data type:) (?P<op>\w+)",
    ],
    "failed": [r"failed to submit!.*"],
    "out_of_memory": [r"RKNN_ERR_MALLOC_FAIL", r"failed to (?:malloc npu memory|allocate handle)"],
}

# A row of the compiler's "Network Layer Information Table".
_LAYER = re.compile(r"\] \d+ +(?P<op>\w+) +(?P<type>[A-Z]+\d*) +(?P<target>NPU|CPU|GPU) (.*)")
_NO_LOWERING = re.compile(r"No lowering found.*")
_OVERFLOW = re.compile(r"REGTASK: The bit width of field value exceeds the limit.*")
_LAYOUT = ("Reshape", "Transpose")
_ENDS = ("InputOperator", "OutputOperator")


@dataclass
class _Build:
    toolkit: Any
    log: str  # The compiler's, with its tables of layers and weights.
    found: Findings


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        self._settings = self.options.get("quantiser", {})
        self._config = _rknn_quantiser.config(self.options["config"], self._settings)
        try:
            self._configure(RKNN(), self._config)
        except RuntimeError as error:
            raise Unavailable(f"its options are refused: {error}") from error
        return {"version": importlib.import_module("importlib.metadata").version("rknn-toolkit2")}

    def convert(self, job: Job) -> Any:
        if job.format == "rknn" and self.converts_only:
            return job.model
        if job.format == "rknn":
            raise Unavailable("the simulator cannot run an exported .rknn: that needs a board")
        for port in job.inputs:
            if port.dtype not in np.sctypeDict:
                raise Unsupported(f"it takes only NumPy's tensors, not a {port.dtype}", port.dtype)
            if None in (port.shape or ()):
                raise Unsupported(
                    f"a build has one shape, and {port.name} is fed several", "shapes"
                )
        os.chdir(job.folder)  # RKNN writes intermediate graphs to the working directory.
        toolkit = RKNN(verbose=True)
        config = self.options["config"] if job.as_given else self._config
        self._configure(toolkit, {**config, **_normalisation(job)})
        with _checked("loading") as call:
            call.code = _load(toolkit, job)
        quantise = self.precision == "int8" and not job.as_given
        found = Findings(scheme=_rknn_quantiser.scheme(config) if quantise else None)
        if quantise and "custom_quantize_layers" in self._settings:
            with _checked("hybrid_quantization_step1") as call:
                call.code = toolkit.hybrid_quantization_step1(_dataset(job))
            names = self._settings["custom_quantize_layers"]
            files, found = _rknn_quantiser.keep_in_float(names, _rknn_quantiser.scheme(config))
            toolkit = RKNN(verbose=True)
            with _checked("hybrid_quantization_step2") as call:
                call.code = toolkit.hybrid_quantization_step2(*files)
        else:
            # Older releases have no such argument.
            hybrid = {"auto_hybrid": True} if quantise and self._settings.get("auto_hybrid") else {}
            with _checked("build") as call:
                call.code = toolkit.build(
                    do_quantization=quantise, dataset=_dataset(job) if quantise else None, **hybrid
                )
        built, notes = call.log, []
        if job.dynamic:
            notes.append(f"RKNN refuses open dimensions, so it built only {job.input_sizes}")
        with _checked("export_rknn") as call:
            call.code = toolkit.export_rknn(job.artifact(".rknn"))
        if not os.path.isfile(job.artifact(".rknn")):
            raise RuntimeError("export_rknn returned 0, and wrote no file")
        for overflow in _OVERFLOW.findall(built + call.log)[:1]:
            if not self.converts_only:  # The simulator does not run the NPU's registers.
                raise RuntimeError(overflow)
            notes.append(f"the build logged: {overflow}")
        found = replace(found, notes=notes)
        return _Build(toolkit, built if _LAYER.search(built) else call.log, found)

    def load(self, artifact: Any, job: Job) -> Any:
        with _checked("init_runtime") as call:
            call.code = artifact.toolkit.init_runtime()  # With a target, it would look for devices.
        return artifact.toolkit

    def save(self, artifact: Any, job: Job) -> str:
        return job.model if job.format == "rknn" else job.artifact(".rknn")

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        if job.format == "rknn":
            unused = self._settings and not job.as_given
            return Findings(unapplied=["a .rknn is not quantised again"] if unused else None)
        layers = _LAYER.findall(artifact.log)
        if not layers:
            raise Unavailable("the compiler's log has no table of layers to tell what runs where")
        types = {kind for _, kind, _, _ in layers}
        # RKNN always uses fp16 for floats, so only int8 can be missing.
        found: Findings = artifact.found
        quantised = "INT8" in types
        if found.scheme and self._settings.get("quantized_dtype", "w8a8") != "w8a8":
            quantised = f" INT{found.scheme.weight_bits} " in artifact.log  # As the user chose.
        precisions = ["fp16", *["int8"] * quantised]
        on_cpu = [op for op, _, target, _ in layers if target == "CPU" and op not in _ENDS]
        if self.converts_only and on_cpu and _leaves_the_npu_idle(layers):
            raise Unsupported("all of it would run on the board's CPU, and not on the NPU", "all")
        return replace(found, precisions=precisions, cpu_ops=sorted(on_cpu))

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        with _checked("inference") as call:
            # By default RKNN takes every 4-D input as NHWC, and silently gets 1×3×3×3 wrong.
            layouts = ["nchw" if job.format == "onnx" else "nhwc"] * len(inputs)
            outputs = loaded.inference(list(inputs.values()), data_format=layouts)
            call.code = None if outputs is None else 0
        return as_declared(outputs or [], job)

    def _configure(self, toolkit: Any, config: Mapping[str, Any]) -> None:
        with _checked("config") as call:
            call.code = toolkit.config(target_platform=self.options["platform"].lower(), **config)


def _leaves_the_npu_idle(layers: Sequence[Sequence[str]]) -> bool:
    """Around a layer on the CPU, the compiler adds changes of layout and a Conv with no name."""
    inner = [(op, target, ":" in rest) for op, _, target, rest in layers if op not in _ENDS]
    working = {target for op, target, named in inner if named and op not in _LAYOUT}
    return (working or {target for _, target, _ in inner}) == {"CPU"}


@dataclass
class _Call:
    code: int | None = 0
    log: str = ""


@contextlib.contextmanager
def _checked(step: str) -> Iterator[_Call]:
    """Turn any failure of a toolkit call into an exception.

    The toolkit may raise, return -1 or None, or return 0 and report the failure only in its log.
    """
    call, start = _Call(), _log_size()
    try:
        yield call
    except Exception as error:  # The toolkit puts a whole traceback into the message.
        words = re.split(r"\n(?=[\w.]+(?:Error|Exception|Fail|Implemented)\w*: )", str(error))[-1]
        raise (MemoryError if isinstance(error, MemoryError) else RuntimeError)(words) from error
    end = _log_size()
    start = start if start <= end else 0
    call.log = os.pread(2, end - start, start).decode(errors="replace")
    complaints = [
        line
        for line in re.sub(r"\x1b\[[\d;]*m", "", call.log).splitlines()
        if line.startswith("E ") and 'File "' not in line
    ]
    unlowered = _NO_LOWERING.search(call.log)
    if unlowered:  # The simulator would run it, and the NPU would not.
        raise RuntimeError(unlowered.group())
    if call.code != 0:  # Good builds log errors too, so these only explain a failure.
        raise RuntimeError("\n".join([f"{step} returned {call.code}:", *complaints[-4:]]))


def _log_size() -> int:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
    return os.fstat(2).st_size


def _load(toolkit: Any, job: Job) -> Any:
    def names(ports: Sequence[Any]) -> list[str]:
        return [without_zero(port.tensor) if job.format == "pb" else port.tensor for port in ports]

    shapes = [list(port.shape or ()) for port in job.inputs]
    if job.format == "tflite":
        return toolkit.load_tflite(job.model)
    if job.format == "pb":
        return toolkit.load_tensorflow(job.model, names(job.inputs), shapes, names(job.outputs))
    if job.dynamic:
        return toolkit.load_onnx(job.model, inputs=names(job.inputs), input_size_list=shapes)
    return toolkit.load_onnx(job.model)


def _normalisation(job: Job) -> dict[str, Any]:
    if not job.normalise:
        return {}
    steps = [job.normalise[port.name] for port in job.inputs]
    return {
        "mean_values": [list(s.mean) for s in steps],
        "std_values": [list(s.scale) for s in steps],
    }


def _dataset(job: Job) -> str:
    lines = []
    for number, sample in enumerate(job.calibration):
        files = [f"calibration-{number}-{position}.npy" for position in range(len(sample))]
        for file, value in zip(files, sample.values()):
            array = np.asarray(value)
            # RKNN reads a 4-D .npy as NCHW, whatever the model's own layout is.
            np.save(
                file,
                array.transpose(0, 3, 1, 2) if array.ndim == 4 and job.format != "onnx" else array,
            )
        lines.append(" ".join(files))
    with open("dataset.txt", "w") as listing:
        listing.write("\n".join(lines))
    return "dataset.txt"
