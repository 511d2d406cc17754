"""Runs that start from an earlier one: `--resume` and `--failed`."""
