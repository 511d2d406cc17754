"""OpenVINO's PyTorch front end. It runs where OpenVINO and the model's own torch are installed."""

from __future__ import annotations

from typing import Any, Mapping

import openvino as ov
import torch

from nngate.worker.adapter import Job, Toolchain
from nngate.worker.frameworks.for_torch import torch_files
from nngate.worker.frameworks.for_torch.torch_model import zeros

FACTS = {
    "formats": ["openvino"],
    "beside_framework": True,
    "unsupported": [r"No conversion rule found for operations: (?P<op>[\w.:]+)"],
}


class Adapter(Toolchain):
    def describe(self) -> Mapping[str, str]:
        return {"version": ov.get_version().split("-")[0], "torch": torch.__version__}

    def convert(self, job: Job) -> Any:
        examples = {port.name: zeros(port.dtype, port.shape or ()) for port in job.inputs}
        stored = torch_files.load(job.model, job.format, examples).stored
        shapes = [[-1 if n is None else n for n in port.shape or ()] for port in job.inputs]
        traced = {} if job.format == "pt2" else {"example_input": tuple(examples.values())}
        model = ov.convert_model(stored, **traced)
        if len(model.inputs) == len(job.inputs):
            for slot, port in zip(model.inputs, job.inputs):
                slot.get_tensor().set_names({port.name})
            model.reshape(dict(enumerate(shapes)))
        # The precision is left to the toolchain.
        ov.save_model(model, job.artifact(".torch.xml"), compress_to_fp16=False)
        return job.artifact(".torch.xml")
