"""Validated settings: the project, its nngate.toml, the adapters and the matrix."""
