"""A stand-in for rknn-toolkit-lite2 on an RK3588. It has never been compared with a board.

Its calls and return values follow rknn_lite.py of the wheel 2.5.0, and its messages the strings of
that wheel's rknn_runtime. The lines of librknnrt are those of logs in the issue tracker of
airockchip/rknn-toolkit2, where the transposing of NCHW and the float32 outputs are reported too.
It cannot run a .rknn, so it computes the expression NPU_COMPUTES. NPU_FAULT names a fault.
"""

import os
import re
import sys

import numpy as np

from rknnlite.api.rknn_runtime import LIBRKNNRT_PATH

FAULTS_AT_INIT = {
    "operator": ("Unsupport CPU op: Einsum in this librknnrt.so", "RKNN_ERR_FAIL"),
    "memory": ("failed to malloc npu memory, size: 1 flags: 0x2", "RKNN_ERR_MALLOC_FAIL"),
}
NEEDS_NHWC = "W The input[0] need NHWC data format, but NCHW set, the data format and data buffer"


def log(*lines):
    print(*lines, sep="\n", file=sys.stderr, flush=True)


class RKNNLite:
    NPU_CORE_AUTO = 0

    def __init__(self):
        self.data, self.started, self.fault = None, False, os.environ.get("NPU_FAULT")

    def load_rknn(self, path):
        with open(path, "rb") as file:
            self.data = file.read()
        return 0

    def init_runtime(self, core_mask=0):
        if self.fault in FAULTS_AT_INIT:
            said, code = FAULTS_AT_INIT[self.fault]
            log(f"E RKNN: [08:00:00.000] {said}", "E Catch exception when init runtime!")
            log(f"Exception: RKNN init failed. error code: {code}")
            return -1
        self.started = True
        return 0

    def get_sdk_version(self):
        with open(LIBRKNNRT_PATH) as library:
            version = library.read().partition("version: ")[2]
        return f"RKNN VERSION:\n  API: {version}\n  DRV: 0.9.8\n" if self.started else None

    def inference(self, inputs, data_type=None, data_format=None):
        (x,) = inputs
        if x.dtype == np.float64 or self.fault == "type":
            log("E Catch exception when setting inputs.", f"E Unsupport inputs[0].dtype: {x.dtype}")
            return None
        if data_format == ["nchw"]:
            log(f"{NEEDS_NHWC} will be changed to NHWC.")
            x = x.transpose(0, 2, 3, 1)
        # It reads the buffer as the model's own NHWC, whatever shape the array has.
        sizes = re.search(rb'"size":\s*\[\s*(\d+),\s*(\d+),\s*(\d+),\s*(\d+)', self.data)
        n, c, h, w = map(int, sizes.groups())
        x = np.ascontiguousarray(x).reshape(n, h, w, c).transpose(0, 3, 1, 2)
        y = eval(os.environ["NPU_COMPUTES"], {"np": np, "x": x})
        if self.fault == "submit":
            log("E RKNN: [08:00:00.000] failed to submit!, op id: 1, op name: Relu:y, flags: 0x5")
            y = np.zeros_like(y)
        return [y.astype(np.float32)]

    def release(self):
        self.started = False
