"""Trained weights from a safetensors file, on Hugging Face or in a folder."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nngate.cases.network.layer import Array, Layer
from nngate.config.project import Project
from nngate.errors import Lost, UsageError, one_line
from nngate.files import check_readable

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
# The names of the weights in PyTorch.
_SUFFIXES = {
    "kernel": "weight",
    "table": "weight",
    "bias": "bias",
    "scale": "weight",
    "offset": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}


@dataclass(frozen=True)
class Pretrained:
    """Trained weights. `modules` has the file's name for each layer with weights, in order."""

    repository: str
    sha256: str
    modules: Sequence[str]
    unused: Sequence[str] = ()  # The endings of the names of tensors that are no weights.
    transposed: bool = False  # Whether a linear layer's kernel has its inputs first, as in GPT-2.


def load(
    source: Pretrained, layers: Sequence[Layer], project: Project
) -> dict[str, dict[str, Array]]:
    from safetensors.numpy import load_file

    path = _file(source, _WEIGHTS, project)
    try:
        check_readable(path)
    except UsageError as error:
        raise Lost(str(error)) from error
    with path.open("rb") as file:
        if (found := hashlib.file_digest(file, "sha256").hexdigest()) != source.sha256:
            raise Lost(f"{path} has the SHA-256 {found}, and the case is for {source.sha256}")
    unused = ("num_batches_tracked", *source.unused)
    stored = {name: x for name, x in load_file(path).items() if not name.endswith(unused)}
    weighted = [layer for layer in layers if layer.weights]
    if len(weighted) != len(source.modules):
        raise Lost(
            f"{len(source.modules)} modules are named for {len(weighted)} layers with weights"
        )
    weights: dict[str, dict[str, Array]] = {layer.name: {} for layer in layers}
    for layer, module in zip(weighted, source.modules, strict=True):
        for role, shape in layer.weights.items():
            name = f"{module}.{_SUFFIXES[role]}"
            if name in stored and source.transposed and (layer.kind, role) == ("linear", "kernel"):
                stored[name] = np.ascontiguousarray(stored[name].T)
            if name not in stored or stored[name].shape != shape:
                raise Lost(f"{source.repository} has no {name} of shape {shape} for {layer.name}")
            weights[layer.name][role] = stored.pop(name).astype(np.float32)
    if stored:
        raise Lost(f"the model has no place for {min(stored)} of {source.repository}")
    return weights


def class_names(source: Pretrained, project: Project) -> dict[str, str]:
    """The class names by number. Empty if the publisher gives none."""
    try:
        return dict(json.loads(_file(source, _CONFIG, project).read_bytes())["id2label"])
    except (Lost, OSError, ValueError, KeyError, TypeError):
        return {}


def _file(source: Pretrained, name: str, project: Project) -> Path:
    if folder := project.settings.weights.get(source.repository):
        return project.root / Path(folder).expanduser() / name
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source.repository, name))
    except Exception as error:  # The hub client and its HTTP library raise different types.
        raise Lost(
            f"{source.repository} cannot be downloaded: {one_line(error, 200)}; or name a folder "
            f'that holds its {name} in nngate.toml: weights."{source.repository}" = "FOLDER"'
        ) from error
