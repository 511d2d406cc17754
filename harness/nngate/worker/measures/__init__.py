"""The workers of `--measure`."""
