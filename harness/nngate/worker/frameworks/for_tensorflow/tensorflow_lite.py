"""TensorFlow's converter, whose interface has moved from release to release."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Iterator

import tensorflow as tf

from nngate.worker.adapter import Job, Unsupported
from nngate.worker.names import without_zero

RELEASE = tuple(map(int, re.findall(r"\d+", tf.__version__)[:2]))


def converter_for(job: Job, precision: str) -> Any:
    converter = _converter(job)
    if precision != "fp32":
        first = (1, 15) if precision == "fp16" else (1, 14)
        if first > RELEASE:
            # The converter would silently ignore the settings below, and write fp32.
            raise Unsupported(f"the converter of {tf.__version__} has no {precision}", precision)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    if precision == "int8":
        integers_only = {tf.lite.OpsSet.TFLITE_BUILTINS_INT8}
        if RELEASE == (1, 14):
            converter.target_ops = integers_only
        else:
            converter.target_spec.supported_ops = integers_only
        converter.representative_dataset = tf.lite.RepresentativeDataset(lambda: _samples(job))
    return converter


def write_tflite(job: Job, precision: str, path: str) -> None:
    Path(path).write_bytes(converter_for(job, precision).convert())


def _converter(job: Job) -> Any:
    if job.format == "saved_model" and RELEASE >= (2, 0):
        return tf.lite.TFLiteConverter.from_saved_model(job.model)
    ends = {
        "input_arrays": [without_zero(port.tensor) for port in job.inputs],
        "output_arrays": [without_zero(port.tensor) for port in job.outputs],
        "input_shapes": {without_zero(port.tensor): list(port.shape or ()) for port in job.inputs},
    }
    old = tf.compat.v1.lite.TFLiteConverter
    return (old.from_saved_model if job.format == "saved_model" else old.from_frozen_graph)(
        job.model, **ends
    )


def _samples(job: Job) -> Iterator[Any]:
    # With a signature, the converter orders the inputs as it likes, and takes them by name.
    by_name = job.format == "saved_model" and RELEASE >= (2, 7)
    for sample in job.calibration:
        yield dict(sample) if by_name else list(sample.values())
