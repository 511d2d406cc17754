"""The runner for a toolchain that is a pair of commands."""
