"""pnnx, which takes ONNX and TorchScript to ncnn. Only its program is run, never its Python."""

from __future__ import annotations

import importlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from nngate.worker import log_marks
from nngate.worker.adapter import Findings, Job, Toolchain, Unsupported
from nngate.worker.toolchains._printed import Failed

FACTS = {
    "package": "pnnx",
    "default_version": "20261020",
    "formats": ["ncnn"],
    "no_deps": True,  # Its Python needs torch, and its program does not.
    "traces": True,
}

_STEM = "nngate_model"
_SUFFIXES = {"onnx": ".onnx", "torchscript": ".pt"}
_TYPES = {"float32": "f32", "int32": "i32", "int64": "i64"}
_HALF_WEIGHTS = (0x01306B47).to_bytes(4, "little")
_NO_BATCH, _HIGHEST_RANK = 233, 4
# It prints this, writes a model that computes something else, and exits with 0.
_GAVE_UP = re.compile(r"^.*(?:not supported|unsupported|fallback to).*$", re.MULTILINE)
_PASSES_VALUES_ON = ("Split", "Noop", "Reshape", "Flatten", "Squeeze", "ExpandDims")


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        package = importlib.import_module("importlib.metadata").distribution("pnnx")
        self._program = str(package.locate_file("pnnx/pnnx"))
        usage = subprocess.run([self._program], capture_output=True, text=True, check=False).stderr
        self._takes_values = "input=" in usage
        return {"version": package.version}

    def convert(self, job: Job) -> Any:
        _check_ports(job)
        folder, path = Path(job.folder, "pnnx"), job.artifact(".param")
        param, script = folder / f"{_STEM}.ncnn.param", folder / f"{_STEM}_ncnn.py"
        written = {"ncnnparam": param, "ncnnbin": param.with_suffix(".bin"), "ncnnpy": script}
        arguments = [_placed(job, folder), *self._examples(job, folder)]
        arguments += [f"{key}={file.name}" for key, file in written.items()]
        done = subprocess.run(
            [self._program, *arguments, f"fp16={int(self.precision == 'fp16')}"],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        said = done.stdout.decode(errors="replace")
        log_marks.write(said)
        gave_up = _GAVE_UP.search(said)
        if gave_up:
            raise Unsupported(f"pnnx: {gave_up.group()}")
        if done.returncode:
            raise Failed("pnnx", done.returncode, said)
        if not (param.exists() and script.exists()):
            raise RuntimeError("pnnx exited with code 0, and wrote no model")
        axes = _batch_axes(script.read_text(errors="replace"), job)
        _check_integers(param.read_text(errors="replace"), job)
        Path(f"{path}.json").write_text(json.dumps(axes))
        for made, kept in ((param, path), (param.with_suffix(".bin"), job.artifact(".bin"))):
            os.replace(made, kept)
            os.utime(kept)  # The newest files count as the artifact.
        return path

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        halves = (
            self.precision == "fp16" and _HALF_WEIGHTS in Path(job.artifact(".bin")).read_bytes()
        )
        return Findings(precisions=["fp16"] * halves)

    def _examples(self, job: Job, folder: Path) -> list[str]:
        """Return the arguments that give pnnx one shape or, if shapes vary, two to compare."""
        ends = dict(zip(("", "2"), _most_different(job.examples)))
        # It skips an empty shape in `inputshape`, and random integers are seldom valid as indices.
        has_a_scalar = any(value.ndim == 0 for value in ends[""].values())
        if has_a_scalar and not self._takes_values:
            raise Unsupported("this pnnx cannot be told of an input of rank 0", "scalar")
        needs_values = has_a_scalar or any(port.dtype != "float32" for port in job.inputs)
        if not (self._takes_values and needs_values):
            return [f"inputshape{n}={','.join(map(_form, x.values()))}" for n, x in ends.items()]
        arguments = []
        for number, inputs in ends.items():
            files = [f"{_STEM}{number}_{n}.npy" for n in range(len(inputs))]
            for name, value in zip(files, inputs.values()):
                np.save(folder / name, value)
            arguments.append(f"input{number}={','.join(files)}")
        return arguments


def _check_ports(job: Job) -> None:
    for port in job.outputs:
        if port.dtype != "float32":
            raise Unsupported(f"ncnn has no outputs of {port.dtype}", port.dtype)
    for port in job.inputs:
        if port.dtype not in _TYPES:
            raise Unsupported(f"ncnn has no inputs of {port.dtype}", port.dtype)
    if any(0 in (port.shape or ()) for port in (*job.inputs, *job.outputs)):
        raise Unsupported("ncnn has no empty tensors", "empty")
    if not job.inputs:
        raise Unsupported("pnnx takes no model without inputs", "no inputs")


def _placed(job: Job, folder: Path) -> str:
    """Put the model into `folder`, as pnnx writes beside it. It refuses a link to weights."""
    model, name = Path(job.model).absolute(), _STEM + _SUFFIXES[job.format]
    folder.mkdir()
    if job.side_files:
        # With any other name, it crashes, or exits with 0 and writes weights that it never read.
        found = re.fullmatch(r"([^/]+\.onnx)\.data", "/".join(job.side_files))
        if not found:
            why = "pnnx reads external weights only from one file, named as in MODEL.onnx.data"
            raise Unsupported(why, "external data")
        name = found.group(1)
        shutil.copyfile(model.parent / found.group(), folder / found.group())
    (folder / name).symlink_to(model)
    return name


def _most_different(examples: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the first, and the one that differs from it in the most dimensions."""
    sides = [[side for value in each.values() for side in value.shape] for each in examples]
    others = sorted(range(1, len(sides)), key=lambda n: sum(map(int.__eq__, sides[0], sides[n])))
    return [examples[n] for n in (0, *others[:1])]


def _form(value: Any) -> str:
    return f"[{','.join(map(str, value.shape))}]{_TYPES[value.dtype.name]}"


def _batch_axes(script: str, job: Job) -> dict[str, dict[str, int | None]]:
    """Return the axis that each input and output lacks in ncnn, from pnnx's sample program."""
    lines = {
        "inputs": re.findall(r'ex\.input\("(\w+)", (.*)', script),
        "outputs": re.findall(r'ex\.extract\("(\w+)"\)\n(.*)', script),
    }
    axes: dict[str, dict[str, int | None]] = {side: {} for side in lines}
    for side, ports in (("inputs", job.inputs), ("outputs", job.outputs)):
        if len(lines[side]) != len(ports):
            raise Unsupported(f"pnnx kept {len(lines[side])} of the {len(ports)} {side}", side)
        for (name, line), port in zip(lines[side], ports):
            found = re.search(r"(?:batch_index=|squeeze\()(\d+)", line)
            axis = int(found.group(1)) if found and int(found.group(1)) != _NO_BATCH else None
            if len(port.shape or ()) - (axis is not None) > _HIGHEST_RANK:
                raise Unsupported(f"ncnn has {_HIGHEST_RANK} axes besides the batch", "rank")
            axes[side][name] = axis
    return axes


def _check_integers(param: str, job: Job) -> None:
    """Raise Unsupported unless only embeddings read the integer inputs. Others read floats."""
    whole = {f"in{n}": port.dtype for n, port in enumerate(job.inputs) if port.dtype != "float32"}
    embedded = False
    for kind, _, reads, writes, *blobs in map(str.split, param.strip().splitlines()[2:]):
        read = [whole[name] for name in blobs[: int(reads)] if name in whole]
        embedded = embedded or bool(read and kind == "Embed")
        if read and kind in _PASSES_VALUES_ON:
            whole.update(dict.fromkeys(blobs[int(reads) :][: int(writes)], read[0]))
        elif read and kind != "Embed":
            raise Unsupported(f"ncnn's {kind} takes no {read[0]}", read[0])
    if whole and not embedded:  # Then the example's values have become constants.
        raise Unsupported("ncnn takes integers only as an embedding's indices", min(whole.values()))
