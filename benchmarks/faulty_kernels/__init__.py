"""The stand-in toolchains of kernel_faults.py."""
