"""The kind of CPU that runs this process. Integer kernels give other results on other kinds."""

from __future__ import annotations

import ctypes
import functools
import platform
import sys

KEY = "cpu_kind"  # Where a worker puts it, among the versions that it reports.
VNNI, NO_VNNI = "x86-vnni", "x86-no-vnni"
KINDS = (VNNI, NO_VNNI, "arm64", "arm32", "riscv64")
_X86 = ("x86_64", "amd64", "i386", "i686")
# AVX512_VNNI, AMX_INT8 and AVX_VNNI, each as (leaf, register, bit) of glibc's <sys/platform/x86.h>.
_VNNI_BITS = ((1, 2, 11), (1, 3, 25), (6, 0, 4))
_AT_HWCAP, _ASIMDHP = 16, 1 << 10  # From Linux's <asm/hwcap.h>.


class _Leaf(ctypes.Structure):
    _fields_ = (("present", ctypes.c_uint * 4), ("active", ctypes.c_uint * 4))


@functools.lru_cache(maxsize=None)
def kind() -> str:
    """One of KINDS, or "" if it cannot be told.

    It comes from CPUID. Under qemu-user, /proc/cpuinfo shows the real CPU, not the emulated one.
    """
    machine = platform.machine().lower()
    if machine in _X86:
        return _by_glibc() or _by_numpy()
    if machine.startswith(("arm", "aarch64")):
        return "arm64" if sys.maxsize > 2**32 else "arm32"
    return machine if machine in KINDS else ""


def computes_in_fp16() -> bool:
    """Whether it is an Arm CPU with fp16 arithmetic, which runtimes for phones then use."""
    if kind() != "arm64":
        return False
    return bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _ASIMDHP)


def _by_glibc() -> str:
    """The kind of an x86 CPU, or "" without glibc 2.33 or later."""
    leaf = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if leaf is None:
        return ""
    leaf.restype = ctypes.POINTER(_Leaf)
    found = any(leaf(n).contents.active[register] >> bit & 1 for n, register, bit in _VNNI_BITS)
    return VNNI if found else NO_VNNI


def _by_numpy() -> str:
    """The kind of an x86 CPU, or "" if it may have AVX-VNNI, which NumPy does not look for."""
    features = _numpy_features()
    if features.get("AVX512VNNI"):
        return VNNI
    # Every CPU with AVX-VNNI has AVX2. If it has AVX-512 too, it has AVX-512 VNNI.
    return NO_VNNI if features and (features["AVX512F"] or not features["AVX2"]) else ""


def _numpy_features() -> dict[str, bool]:
    import numpy  # noqa: F401

    # The module is private, and NumPy 2 moved it.
    modules = (sys.modules.get(f"numpy.{core}._multiarray_umath") for core in ("_core", "core"))
    return getattr(next(filter(None, modules), None), "__cpu_features__", {})
