"""Converters that a toolchain needs, and that run in an environment of their own."""
