"""Adapters for board runtimes that are in a different package from their toolchain."""
